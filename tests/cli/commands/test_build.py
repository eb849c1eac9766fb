import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import sagedock as api
from sagedock.commands.main import SUMMARIES
from sagedock.images.building.labels import last_change
from sagedock.images.building.log import BuildLog
from sagedock.images.catalogue import Image
from sagedock.images.context import builder_files, code_files, stage
from sagedock.storage.cache import cached
from sagedock.terminal import printing
from support.command import one_line_error, sagedock


def test_a_context_holds_only_its_own_row_and_the_hosts_certificates(tmp_path, monkeypatch):
    (tmp_path / "bundle.pem").write_text("our proxy's authority")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "bundle.pem"))
    row = Image("pytorch", "training", "gpu").row
    files = [*code_files(row), *builder_files(row)]
    context = stage(files, tmp_path / "context", with_certificates=True)
    assert (context / "docker/host-certificates.pem").read_text() == "our proxy's authority"
    assert os.listdir(context / "entrypoints") == ["pytorch"]
    assert sorted(os.listdir(context / "docker/pytorch")) == ["gpu.conda.txt", "gpu.pypi.txt"]
    assert "sagemaker-training" in os.listdir(context / "docker/patches")
    assert "chainer" not in os.listdir(context / "docker/patches")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["caffe"], "pytorch"),
        (["--device=tpu"], "'gpu'"),
        (["--runner=process", "--sbom=bills"], "--sbom"),
        (["--sbom", __file__], "is a file"),
        (["chainer", "--apt=jq"], "takes --tag"),
        (["chainer", "--tag=mine"], "--requirements, --apt or both"),
        (["--apt=jq", "--tag=mine"], "Name one framework"),
        (["chainer", "--apt=jq; true", "--tag=mine"], "cannot name a Debian package"),
        (["chainer", "--requirements=absent.txt", "--tag=mine"], "no file absent.txt"),
        (["chainer", "--apt=jq", "--tag=cpu"], "without your packages"),
        (["chainer", "--apt=jq", "--tag=team/image:1"], "only one image"),
        (
            ["chainer", "--apt=jq", "--tag=Team/My Image:1", "--job=training"],
            "cannot name an image",
        ),
    ],
)
def test_bad_options_are_refused_before_any_build(arguments, words):
    assert words in one_line_error(sagedock("build", *arguments))


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("sagedock/pytorch-training:cpu", Image("pytorch", "training")),
        ("sagedock/chainer-inference:7.8.1-py312-gpu", Image("chainer", "inference", "gpu")),
        ("sagedock/pytorch-training:2.1-cpu", Image("pytorch", "training", "cpu", "2.1")),
        ("sagedock/pytorch-training:2.1.2-py310-cpu", Image("pytorch", "training", "cpu", "2.1")),
        ("sagedock/pytorch-training:2.13.0-py312-cpu", Image("pytorch", "training")),
        ("sagedock/pytorch-training:mine", None),
        ("sagedock/caffe-training:cpu", None),
    ],
)
def test_our_own_names_and_version_tags_are_known(name, image):
    assert Image.named(name) == image


def test_a_row_is_chosen_by_name():
    assert api.TrainingJob(device="gpu").image_name == "sagedock/pytorch-training:gpu"
    assert api.TrainingJob(device="cpu", gpus=1).image_name == "sagedock/pytorch-training:cpu"
    with pytest.raises(api.UserError, match="that or `image`"):
        api.TrainingJob(device="gpu", image="mine")
    for command in ("train", "serve", "transform", "check", "build", "push"):
        assert "--device" in sagedock(command, "--help").stdout


def test_a_failed_step_shows_its_last_lines_and_logs_them_all(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SAGEDOCK_CACHE_DIR", str(tmp_path))
    log = BuildLog("test")
    with printing(), pytest.raises(api.UserError, match=str(log.path)):
        log.run(["sh", "-c", "echo '==> Counting'; echo '#7 1.5 ==> Again'; seq 100; false"])
    shown = [line.split()[-1] for line in capsys.readouterr().err.splitlines()]
    assert shown == ["Counting", "Again", *map(str, range(86, 101))]
    assert len(log.path.read_text().splitlines()) == 102


def test_the_revision_is_the_last_commit_that_touched_the_images_sources(tmp_path):
    def git(*arguments):
        settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *settings, *arguments], cwd=tmp_path, text=True)

    def commit(name):
        (tmp_path / name).write_text("one")
        git("add", name)
        git("commit", "--message", name)
        return git("rev-parse", "HEAD").strip()

    sources = [tmp_path / "code"]
    assert last_change(tmp_path, sources) == {}
    git("init")
    assert last_change(tmp_path, sources) == {}
    first, _ = commit("code"), commit("docs")
    assert last_change(tmp_path, sources)["revision"] == first
    (tmp_path / "code").write_text("two")
    assert last_change(tmp_path, sources)["revision"] == f"{first}-dirty"


@pytest.mark.parametrize("command", SUMMARIES)
def test_each_command_has_help(command):
    assert command in sagedock("--help").stdout
    assert sagedock(command, "--help").stdout.startswith(f"Usage: sagedock {command} ")


def test_the_list_of_commands_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "sagedock", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert imported & {"click", "aiohttp", "boto3", "psutil"} == {"click"}


def test_a_cached_folder_is_made_once_for_each_input_and_never_half(tmp_path, monkeypatch):
    monkeypatch.setenv("SAGEDOCK_CACHE_DIR", str(tmp_path / "cache"))
    lock = tmp_path / "lock.txt"
    lock.write_text("one")
    made = []

    def fail(folder):
        (folder / "half").mkdir(parents=True)
        raise OSError("disk full")

    def fill(folder):
        folder.mkdir()
        made.append(folder)

    with pytest.raises(OSError, match="disk full"):
        cached("thing", [lock], fail)
    with ThreadPoolExecutor(4) as pool:
        [first] = set(pool.map(lambda _: cached("thing", [lock], fill), range(4)))
    lock.write_text("two")
    second = cached("thing", [lock], fill)
    assert made == [first, second]
    assert first != second
