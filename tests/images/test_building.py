"""Rebuilding, describing and baking an image. Chainer's are the smallest, so the quickest."""

import json
import os
import re
import shutil
import uuid

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL

from sagedock.images import context
from sagedock.images.building.assembly import Assembly
from sagedock.images.building.images import build_images
from sagedock.images.building.log import BuildLog
from sagedock.images.building.sbom import write_sbom
from sagedock.images.catalogue import JOBS, Image
from sagedock.images.engine import has_image
from support.command import sagedock
from support.containers import CHECKOUT, Container, docker, output_of
from support.endpoints import PUPPET
from support.files import write_tree
from support.image_checks import MIB, base_of, check_files, inspect, layer_sizes
from support.jobs import ContainerJob
from support.packages import wheel
from support.waiting import wait_until

pytestmark = pytest.mark.slow

IMAGE = Image("chainer", "inference")
MIRROR = "mirror.invalid"
FACTS = """[
    __import__("cowsay").__version__, __import__("greeting").VERSION, subprocess.getoutput("hello")
]"""


@pytest.fixture
def original(image_of):
    return image_of(IMAGE.framework, IMAGE.job)


@pytest.fixture
def new_name():
    name = f"sagedock-test/{uuid.uuid4().hex}"
    yield name
    docker("image", "rm", name, check=False)


def test_new_code_and_labels_change_only_a_small_last_layer(
    original, new_name, tmp_path, monkeypatch
):
    def stage_with_a_new_module(*arguments, stage=context.stage):
        folder = stage(*arguments)
        (folder / "serving/sagedock_serving/added.py").write_text(f"print({new_name!r})")
        return folder

    before, labels = inspect(original), {"awkward": 'a "$PATH" \\ b'}
    monkeypatch.setattr(context, "stage", stage_with_a_new_module)
    renamed = type("Renamed", (Image,), {"name": new_name})(IMAGE.framework, IMAGE.job)
    Assembly(renamed, {"BASE_IMAGE": base_of(original)}, labels, tmp_path, BuildLog("test")).run()
    after = inspect(new_name)
    assert after["RootFS"]["Layers"][:-1] == before["RootFS"]["Layers"][:-1]
    assert layer_sizes(new_name)[-1] < 4 * MIB
    assert after["Config"]["Labels"].items() > labels.items()
    assert output_of(new_name, ["python", "-m", "sagedock_serving.added"]) == f"{new_name}\n"


def test_an_image_that_is_built_on_ours_is_known_by_its_labels(original, new_name, tmp_path):
    write_tree(tmp_path, {"Dockerfile": f'FROM {original}\nCMD ["python"]'})
    docker("build", "--force-rm", f"--tag={new_name}", tmp_path)
    assert Image.identify(new_name) == IMAGE
    assert Image.identify(base_of(original)) is None
    assert Image.labelled({"Config": {"Env": ["SAGEDOCK_FRAMEWORK=pytorch"]}}) is None


def test_the_containerd_store_gets_the_whole_dockerfile(original, tmp_path, monkeypatch):
    """Only the request is read here. test_plain_build.py builds the same text."""
    stand_in = f"""#!/bin/sh
        case $1 in
        info) echo '[["driver-type","io.containerd.snapshotter.v1"]]';;
        build) echo "$@ $COMPILER" >{tmp_path}/asked; for last; do :; done
            cp -r "$last" {tmp_path}/context; touch "$last.id";;
        *) exec {shutil.which("docker")} "$@";;
        esac
    """
    (tmp_path / "docker").write_text(stand_in)
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    build_images("chainer", job="inference", base_image=base_of(original), with_compiler=True)
    asked = set((tmp_path / "asked").read_text().split())
    assert {"--platform=linux/amd64", "--target=inference", "--build-arg=COMPILER", "g++"} < asked
    text = (tmp_path / "context/Dockerfile").read_text()
    assert text.startswith((CHECKOUT / "docker/chainer/Dockerfile").read_text())
    for source in re.findall(r"(?m)^COPY (\w\S*)", text):
        assert (tmp_path / "context" / source).exists()


def test_the_bill_of_materials_is_valid_and_complete(original, tmp_path):
    path = write_sbom(original, tmp_path)
    assert path.name == "sagedock-chainer-inference-cpu.cdx.json"
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(path.read_text()) is None

    bill = json.loads(path.read_text())
    facts = {fact["name"]: fact["value"] for fact in bill["metadata"]["component"]["properties"]}
    assert facts["sagedock:image-id"] == inspect(original)["Id"]
    listed = {"conda": {}, "pypi": {}, "deb": {}, "generic": {}}
    for component in bill["components"][1:]:
        address = PackageURL.from_string(component["purl"])
        assert (address.name, address.version) == (component["name"], component["version"])
        listed[address.type][address.name] = component

    locks = CHECKOUT / "docker/chainer"
    pins = re.findall(r"(?m)^([\w-]+)==(\S+)", (locks / "cpu.pypi.txt").read_text())
    assert {(name, each["version"]) for name, each in listed["pypi"].items()} >= set(pins)
    hashes = re.findall(r"[0-9a-f]{64}", (locks / "cpu.conda.txt").read_text())
    assert {each["hashes"][0]["content"] for each in listed["conda"].values()} == set(hashes)
    installed = output_of(original, ["cat", "/var/lib/dpkg/status"])
    assert set(listed["deb"]) == set(re.findall(r"(?m)^Package: (\S+)", installed))
    assert "upstream=glibc" in listed["deb"]["libc6"]["purl"]
    assert "pedigree" in listed["pypi"]["chainer"]
    assert "pedigree" not in listed["pypi"]["numpy"]


@pytest.mark.rarely_changed
def test_the_bill_lists_what_a_row_adds_and_not_what_it_replaces(image_of, tmp_path):
    bill = json.loads(
        write_sbom(image_of("huggingface", "inference", "4.49"), tmp_path).read_text()
    )
    listed = [(each["name"], each["version"]) for each in bill["components"]]
    assert {("transformers", "4.49.0"), ("pytorch", "2.6.0")} <= set(listed)
    assert [version for name, version in listed if name == "fsspec"] == ["2024.12.0"]


@pytest.fixture
def baked(tmp_path, image_of):
    """A pair with a package from the index, one from a file and one of Debian's, and its code."""
    files = {
        "requirements.txt": "cowsay==6.1\n-r more/local.txt\n./project\n",
        "more/local.txt": "-f ../wheels\ngreeting==1.0+local\n",  # no index has such a version
        "wheels/README": "",
        # pip needs the index to build it, so an image that installed it again would fail.
        "project/pyproject.toml": '[project]\nname = "farewell"\nversion = "2.0"',
        "inference.py": PUPPET,
        "train.py": f"import subprocess; print({FACTS})",
        **wheel("wheels", "greeting", "1.0+local"),
    }
    code, tag = write_tree(tmp_path / "model/code", files), f"test-{uuid.uuid4().hex[:12]}"
    settings = {"proxies": {"default": {"ftpProxy": f"http://user:password@{MIRROR}"}}}
    write_tree(tmp_path, {"docker/config.json": json.dumps(settings)})
    names = [image_of("chainer", job).replace(":cpu", f":{tag}") for job in JOBS]
    try:
        done = sagedock(
            *("build", "chainer", f"--requirements={code}/requirements.txt", "--apt=hello"),
            *(f"--tag={tag}", f"--base-image={base_of(IMAGE.name)}"),
            environment={"PIP_TRUSTED_HOST": MIRROR, "DOCKER_CONFIG": str(tmp_path / "docker")},
        )
        assert [line.split()[0] for line in done.stdout.splitlines()] == names, done.stderr
        assert len(done.stderr.splitlines()) < 20, "the tools' output belongs in the log"
        yield *names, code
    finally:
        docker("image", "rm", *names, check=False)


def test_a_baked_pair_trains_and_serves_with_no_network(baked, tmp_path):
    training, inference, code = baked
    expected = ["6.1", "1.0+local", "Hello, world!"]
    with ContainerJob(training, tmp_path, code, {"sagemaker_program": "train.py"}) as job:
        assert job.network == "none"
        assert job.run() == [0]
        assert job.leader.stdout() == f"{expected}\n"
        assert "the image already has" in job.leader.stderr()

    options = ["--network=none", f"--volume={code.parent}:/opt/ml/model:ro"]
    with Container(inference, [], options) as endpoint:
        wait_until(lambda: "ready" in endpoint.log() or not endpoint.running(), "the endpoint")
        answer = endpoint.exec(
            "curl", "-s", "--json", json.dumps(FACTS), "localhost:8080/invocations"
        )
        assert json.loads(answer) == expected

    assert Image.identify(inference) == IMAGE
    check_files(inference)
    assert output_of(inference, ["find", "/opt/python", "-name", "direct_url.json"]) == ""
    assert MIRROR not in json.dumps(inspect(inference)) + docker("history", "--no-trunc", inference)


@pytest.mark.rarely_changed
def test_a_package_that_cannot_be_baked_is_named_and_leaves_no_image(original, new_name, tmp_path):
    write_tree(tmp_path, {"requirements.txt": "--no-index\nno-such-package\n"})
    done = sagedock(
        *("build", "chainer", "--job=inference", "--requirements=requirements.txt"),
        *(f"--tag={new_name}", f"--base-image={base_of(original)}"),
        cwd=tmp_path,
    )
    assert done.returncode == 1
    assert "no-such-package" in "".join(done.stderr.splitlines()[-2:])
    assert not has_image(new_name)
