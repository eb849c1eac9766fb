"""buildspec.yml, run for the smallest pair of images."""

import io
import re
import tarfile

import numpy as np
import pytest
import yaml

import sagedock as api
from sagedock.images.building.base_image import BOOTSTRAPPED, OFFICIAL
from sagedock.images.catalogue import JOBS, rows
from sagedock.images.engine import has_image
from sagedock.images.pushing.client import Login, client_for
from sagedock.images.versions import choose_image
from support.codebuild import batch_variables, run_build
from support.containers import CHECKOUT, docker
from support.datasets import write_fashion_subset
from support.ecr import PASSWORD, USER
from support.files import write_tree

SPEC = yaml.safe_load((CHECKOUT / "buildspec.yml").read_text())
BREAKS = 'set -- create --entrypoint=false "$@"'


@pytest.fixture
def build(ecr, image_of):
    """Runs the batch's build for Chainer. Its images exist, so a push could always succeed."""
    for job in JOBS:
        image_of("chainer", job)
    # The base that `make images` took, so that the build is cached and nothing is pulled.
    base = next(filter(has_image, (OFFICIAL, BOOTSTRAPPED)))
    variables = {"FRAMEWORK": "chainer", "DEVICE": "cpu", "BASE_IMAGE": base, "TAG": ""}
    return lambda **changes: run_build(SPEC, CHECKOUT, variables | changes)


def test_the_batch_has_one_build_for_each_row():
    chosen = [
        choose_image(each["FRAMEWORK"], "training", each["DEVICE"], each.get("FRAMEWORK_VERSION"))
        for each in batch_variables(SPEC)
    ]
    assert (len(chosen), {image.row for image in chosen}) == (len(rows()), set(rows()))


@pytest.mark.rarely_changed
def test_the_stand_in_runs_post_build_after_a_failed_build(tmp_path):
    phases = {
        "build": {"commands": ["word=after", "false", "echo skipped"]},
        "post_build": {"commands": ["echo $word $CODEBUILD_BUILD_SUCCEEDING"]},
    }
    done = run_build(SPEC | {"phases": phases}, tmp_path, {})
    assert (done.returncode, done.stdout) == (1, "after 0\n")


@pytest.mark.parametrize(
    ("row", "options", "tag"),
    [
        ({"DEVICE": "gpu"}, "--device gpu", "gpu"),
        (
            {"DEVICE": "cpu", "FRAMEWORK_VERSION": "2.1"},
            "--device cpu --framework-version 2.1",
            "2.1-cpu",
        ),
    ],
)
def test_each_row_pushes_its_own_images_under_a_tag_of_its_own(tmp_path, row, options, tag):
    only_echoes = {"Makefile": "install:", ".venv/bin/activate": 'sagedock() { echo "$@"; }'}
    variables = {"FRAMEWORK": "pytorch", "BASE_IMAGE": "base", "TAG": "v2", **row}
    done = run_build(SPEC, write_tree(tmp_path, only_echoes), variables)
    assert done.stdout.splitlines()[-4:] == [
        f"build pytorch {options} --base-image base",
        f"check --image sagedock/pytorch-training:{tag}",
        f"check --image sagedock/pytorch-inference:{tag}",
        f"push pytorch {options} --tag v2-{tag}",
    ]


@pytest.mark.rarely_changed
def test_a_build_outside_a_batch_must_be_told_what_to_build(build, ecr):
    done = build(FRAMEWORK="")
    assert (done.returncode, done.stdout) == (
        1,
        "Start a batch build, or set FRAMEWORK and DEVICE.\n",
    )
    assert ecr.calls == []


@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("load) exit 1", "docker load failed"),
        (
            'create) case "$2" in --name=sagedock-build-*) ;; *) shift; ' + BREAKS + ";; esac",
            "FAIL",
        ),
    ],
    ids=["the build fails", "the image does not work"],
)
def test_nothing_is_pushed_after_a_failure(build, ecr, on_path, fault, words):
    on_path("docker", f'case "$1" in {fault};; esac; exec "$real" "$@"')
    done = build()
    assert done.returncode == 1
    assert words in done.stdout, done.stdout
    assert ecr.calls == []


@pytest.mark.rarely_changed
def test_a_build_pushes_an_image_that_trains_when_pulled(build, ecr, fashion_mnist, tmp_path):
    done = build()
    assert done.returncode == 0, done.stdout
    assert len(re.findall(r"(?m)^[1-9]\d* passed, 0 failed", done.stdout)) == 2
    assert PASSWORD not in done.stdout
    assert ecr.host not in docker("images", "--digests")
    digests = {}
    for job in JOBS:
        tags = ecr.tags(f"sagedock/chainer-{job}")
        version, moving = sorted(tags)
        assert re.fullmatch(r"7\.[\d.]+-py3\d+-cpu cpu", f"{version} {moving}")
        [digests[job]] = set(tags.values())
        assert f"{ecr.host}/sagedock/chainer-{job}:{version}  {digests[job]}\n" in done.stdout

    uri = f"{ecr.host}/sagedock/chainer-training@{digests['training']}"
    with client_for(ecr.host, Login(USER, PASSWORD)) as client:
        pull = client.run("pull", uri)
    assert pull.returncode == 0, pull.stderr
    try:
        data = write_fashion_subset(fashion_mnist, tmp_path / "data")
        settings = {"epochs": 3, "batch_size": 32, "units": 100}
        job = api.TrainingJob(
            image=uri, channels={"train": data}, hyperparameters=settings, jobs_folder=tmp_path
        )
        result = api.train(job)
    finally:
        docker("rmi", uri)
    assert result.status == "Completed", result.reason
    assert float(re.findall(r"test_accuracy=([0-9.]+)", result.folder.log.read_text())[-1]) > 0.6
    with tarfile.open(result.folder.model) as archive:
        weights = np.load(io.BytesIO(archive.extractfile("model.npz").read()))
    assert (100, 28 * 28) in {array.shape for array in weights.values()}
