"""`sagedock pack`: what it takes, and that servers start from it with no variable set."""

import functools
import http.server
import io
import json
import os
import subprocess
import tarfile
import threading

import pytest

import sagedock as api
from sagedock.storage.job_folder import JobFolder, JobResult
from sagedock.storage.packing import pack as archive_folder
from sagedock_contract import archives
from support.command import files_in, one_line_error, sagedock
from support.containers import Container
from support.endpoints import ContainerEndpoint, LocalEndpoint
from support.files import write_tree
from support.packages import wheel
from support.torchserve import TorchServe

HANDLER = """
import pathlib

def model_fn(model_dir):
    return pathlib.Path(model_dir, "model.pth").read_text()

def transform_fn(model, body, content_type, accept):
    return f"{model} {body!r}", "text/plain"

if __name__ == "__main__":
    raise SystemExit("training")
"""
MODEL = {"model.pth": "weights"}
CODE = {"inference.py": HANDLER}
SETUP = "import setuptools; setuptools.setup(name='mine', py_modules=['mine'])"


def below(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def make_job(folder, model=MODEL, source=CODE, entry_point="train.py", status="Completed"):
    job = JobFolder(write_tree(folder, {"train.log": "", **below("source", source)}))
    archive_folder(write_tree(folder.parent / ".model", model), job.model)
    image = "sagedock/pytorch-training:cpu"
    JobResult(job, status, "", {}, {}, image, "docker", entry_point=entry_point).save()
    return folder


def packed(path, **options):
    return files_in(api.pack(path, "out/", **options))


def unpacked(archive, folder):
    archives.unpack(archive, folder)
    return folder


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("files", "path", "code", "names"),
    [
        (below("m", MODEL) | below("src", CODE), "m", "src", "code/inference.py model.pth"),
        (below("m", MODEL) | CODE, "m", ".", "code/inference.py model.pth"),
        (MODEL | below("src", CODE), ".", "src", "code/inference.py model.pth"),
        (MODEL | below("code", CODE), ".", "code", "code/inference.py model.pth"),
        (MODEL | below("code", CODE), ".", None, "code/inference.py model.pth"),
        (below("m/top", MODEL | below("code", CODE)), "m", None, "code/inference.py model.pth"),
        (
            below("m", MODEL | {"code/old.py": ""}) | below("src", CODE),
            *("m", "src", "code/inference.py model.pth"),
        ),
        (MODEL | CODE, ".", None, "inference.py model.pth"),
        (MODEL | CODE, ".", ".", "inference.py model.pth"),
        (MODEL, ".", None, "model.pth"),
        (CODE, ".", None, "code/inference.py"),
        (CODE | {"venv/pyvenv.cfg": "", "venv/hook.pth": ""}, ".", None, "code/inference.py"),
        (
            CODE | below("job", {"job.json": "", "train.log": "", "checkpoints/1.pth": ""}),
            *(".", None, "code/inference.py"),
        ),
        ({"a/.metadata": "", "a/__0_0.distcp": ""}, ".", None, "a/.metadata a/__0_0.distcp"),
        ({"1/saved_model.pb": ""}, ".", None, "1/saved_model.pb"),
        (
            MODEL | {"code/train.py": HANDLER},
            *(".", None, "code/inference.py code/train.py model.pth"),
        ),
    ],
)
def test_the_layout(tmp_path, files, path, code, names):
    write_tree(tmp_path, files)
    assert list(packed(path, code=code)) == names.split()


def test_a_job_brings_its_source_unless_other_code_is_given_or_packed_with_it(tmp_path, capsys):
    job = make_job(tmp_path / "jobs/a", status="Stopped")
    assert packed(job) == MODEL | {"code/inference.py": HANDLER.lstrip()}
    assert "status is Stopped" in capsys.readouterr().err
    newer = write_tree(tmp_path / "src", {"inference.py": "newer"})
    assert packed(job, code=newer) == MODEL | {"code/inference.py": "newer"}
    own = MODEL | {"code/inference.py": "own"}
    assert packed(make_job(tmp_path / "other/b", own)) == own


def test_it_leaves_out_what_is_no_part_of_a_model_and_says_so(tmp_path):
    clutter = {
        ".env": "KEY=1",
        ".git/HEAD": "",
        "src/.netrc": "",
        "src/__pycache__/a.pyc": "",
        "venv/pyvenv.cfg": "",
        "src/env/conda-meta/history": "",
        "src/inference.py~": "",
    }
    write_tree(tmp_path, {"weights.txt": "1", "src/labels/en.txt": ""} | below("src", CODE))
    write_tree(tmp_path, clutter)
    make_job(tmp_path / "sagedock-jobs/a")
    runs = [
        sagedock("pack", ".", "--code=src", "--output", name)
        for name in ("v1.tar.gz", "v1.tar.gz", "src/v2.tar.gz", "v3.tar.gz")
    ]
    assert [done.returncode for done in runs] == [0] * 4
    assert list(files_in("v3.tar.gz")) == ["code/inference.py", "code/labels/en.txt", "weights.txt"]
    assert len({path.read_bytes() for path in tmp_path.rglob("v?.tar.gz")}) == 1
    for line in (
        "Model: weights.txt (1 file,",
        "In code/: inference.py, labels/ (2 files,",
        "Left out hidden and backup files: .env, .git, code/.netrc and 1 more",
        "Left out jobs: sagedock-jobs",
        "Left out packed artifacts: v1.tar.gz, code/v2.tar.gz",
        "Left out virtual environments: venv, code/env",
    ):
        assert line in runs[-1].stderr


def test_all_that_a_job_saved_is_its_model(tmp_path):
    saved = MODEL | {".hub/config.json": "{}", "notes~": ""}
    job = make_job(tmp_path / "job", saved | {"._model.pth": ""}, CODE | {".env": "KEY=1"})
    assert packed(job) == saved | {"code/inference.py": HANDLER.lstrip()}


def test_another_archive_in_the_code_is_kept(tmp_path):
    write_tree(tmp_path, MODEL | below("code", CODE | {"broken.tar.gz": "text"}))
    archive_folder(write_tree(tmp_path / ".vocab", {"a": ""}), tmp_path / "code/vocab.tar.gz")
    with tarfile.open(api.pack(".", "out/")) as tar:
        assert {"code/broken.tar.gz", "code/vocab.tar.gz"} <= set(tar.getnames())


def test_a_snapshot_of_links_gives_the_bytes_that_plain_files_do(tmp_path):
    plain = {"config.json": "{}", "a/model.bin": "weights", "b/model.bin": "weights"}
    write_tree(tmp_path / "plain", dict(reversed(plain.items())))
    blobs = write_tree(tmp_path / ".cache/blobs", {"1": "{}", "2": "weights"})
    os.utime(blobs / "1", (1, 1))
    (blobs / "2").chmod(0o600)
    snapshot = tmp_path / ".cache/snapshot"
    (snapshot / "a").mkdir(parents=True)
    (snapshot / "config.json").symlink_to("../blobs/1")
    (snapshot / "a/model.bin").hardlink_to(blobs / "2")
    (snapshot / "b").symlink_to("a")
    code = write_tree(tmp_path / "src", CODE)
    api.pack(snapshot, "links.tar.gz", code=code)
    api.pack("plain", "plain.tar.gz", code=code)
    api.pack("links.tar.gz", "again.tar.gz")
    assert len({path.read_bytes() for path in tmp_path.glob("*.tar.gz")}) == 1
    with tarfile.open("links.tar.gz") as tar:
        assert {(each.type, each.mode) for each in tar} == {(b"0", 0o644), (b"5", 0o755)}

    (blobs / "1").unlink()
    with pytest.raises(api.UserError, match=r"config\.json -> \.\./blobs/1"):
        api.pack(snapshot, "broken.tar.gz")
    assert not (tmp_path / "broken.tar.gz").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing -o a.tar.gz", "nothing at missing"),
        ("job -o a.zip", "End --output with"),
        ("job -o job", "job/model.tar.gz is also the input"),
        ("job -o a.tar.gz --code missing", "no folder missing"),
        ("job -o a.tar.gz --code store", "no inference.py in store"),
        ("store -o a.tar.gz", "as a store of 1 artifact"),
        ("empty -o a.tar.gz", "no model and no handler"),
        ("job -o a.tar.gz --torchserve --framework chainer", "only for PyTorch"),
        ("job -o a.tar.gz -e SAGEMAKER_PROGRAM=none.py", "none.py, which the model lacks"),
        ("job -o a.tar.gz -e SAGEMAKER_PROGRAM=train.py", "the inference.py beside it"),
    ],
)
def test_mistakes(tmp_path, arguments, cause):
    make_job(tmp_path / "job", source=CODE | {"train.py": HANDLER})
    write_tree(tmp_path, {"store/one.tar.gz": "", "empty/.env": ""})
    done = sagedock("pack", *arguments.split())
    done.stderr = done.stderr.replace("sagedock: Unpacking job/model.tar.gz\n", "")
    assert cause in one_line_error(done)
    assert not list(tmp_path.glob("a.*"))


def test_from_s3_to_s3(tmp_path, bucket):
    job = make_job(tmp_path / "job")
    for path in filter(os.path.isfile, job.rglob("*")):
        bucket.upload_file(str(path), str(path.relative_to(tmp_path)))
    address = f"s3://{bucket.name}"
    assert api.pack(f"{address}/job", address) == f"{address}/model.tar.gz"
    api.pack(job, f"{address}/models/a.tar.gz")
    api.pack(job, "local.tar.gz")
    for key in ("model.tar.gz", "models/a.tar.gz"):
        bucket.download_fileobj(key, stored := io.BytesIO())
        assert stored.getvalue() == (tmp_path / "local.tar.gz").read_bytes()


@pytest.mark.parametrize("script", ["train.py", "my scripts/code.py"])
def test_a_training_script_is_the_handler_with_no_variable(runtime, tmp_path, script):
    source = {script: "import helper" + HANDLER, os.path.dirname(script) + "/helper.py": ""}
    source = {name.lstrip("/"): text for name, text in source.items()}
    api.pack(make_job(tmp_path / "job", source=source, entry_point=script), "a.tar.gz")
    unpacked(tmp_path / "a.tar.gz", tmp_path / "ml/model")
    with LocalEndpoint(runtime, tmp_path / "ml") as endpoint:
        assert endpoint.ready().invoke("[1]").body == b"weights '[1]'"


@pytest.mark.slow
def test_torchserve_and_plain_docker_run_serve_the_same_artifact(
    runtime, pytorch_inference_image, tmp_path
):
    job = make_job(tmp_path / "job", source={"train.py": HANDLER, "requirements.txt": "numpy"})
    assert sagedock("pack", job, "--torchserve", "-o", "a.tar.gz").returncode == 0
    model = unpacked(tmp_path / "a.tar.gz", tmp_path / "model")
    manifest = json.loads((model / "MAR-INF/MANIFEST.json").read_text())
    assert manifest["model"]["requirementsFile"] == "code/requirements.txt"
    with (
        TorchServe(runtime, model) as torchserve,
        ContainerEndpoint(pytorch_inference_image, model) as serve,
    ):
        for server in (torchserve.ready(), serve.ready()):
            assert server.invoke('{"a": 1}').body == b"""weights '{"a": 1}'"""
            assert server.invoke("1,2", "text/csv").body == b"weights '1,2'"
            assert b"b'\\xff'" in server.invoke(b"\xff", "image/png").body


def test_a_manifest_of_the_models_own_is_kept(tmp_path):
    files = MODEL | {"MAR-INF/MANIFEST.json": "{}", "handler.py": "from other import *"}
    assert packed(write_tree(tmp_path / "m", files), torchserve=True) == files


@pytest.fixture
def index(tmp_path):
    """The address of one that has `extra`, which needs `inner` and a package of the image's."""
    files = wheel("extra", "extra", "1", requires=["inner", "numpy"]) | wheel("inner", "inner", "2")
    for name in ("opencv-python", "opencv-python-headless"):
        files |= wheel(name, name, "0.4", module="cv2")
    folder = write_tree(tmp_path / "index", files)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def project(name, *needed_to_build):
    """One that builds without setuptools, which the index lacks."""
    return wheel("project", name, "3") | {
        "project/pyproject.toml": f"""
            [build-system]
            requires = {list(needed_to_build)}
            build-backend = "backend"
            backend-path = ["."]
        """,
        "project/backend.py": f"""
            import {", ".join(["shutil", *needed_to_build])}
            def build_wheel(folder, *_, **__):
                return shutil.copy("{name}-3-py3-none-any.whl", folder + "/").rpartition("/")[2]
        """,
    }


@pytest.mark.slow
def test_wheels_let_it_start_with_no_network(runtime, pytorch_inference_image, tmp_path, index):
    code = {
        "requirements.txt": "-r more/indexes.txt\nextra\nown\n./project\ntqdm\nopencv-python==0.4",
        "more/indexes.txt": f"--index-url {index}",
        **project("mine"),
        "inference.py": "import extra, inner, mine, own" + HANDLER,
        **wheel("vendor", "own", "3"),
    }
    write_tree(tmp_path / "m", MODEL | below("code", code))
    api.pack("m", "a.tar.gz", wheels=True, runner="process")
    model = unpacked(tmp_path / "a.tar.gz", tmp_path / "model")
    names = {name.removesuffix("-py3-none-any.whl") for name in os.listdir(model / "code/wheels")}
    assert names == {"extra-1", "inner-2", "opencv_python-0.4", "opencv_python_headless-0.4"}
    options = ["--network=none", f"--volume={model}:/opt/ml/model:ro"]
    with Container(pytorch_inference_image, "serve", options) as container:
        patiently = ["--fail", "--retry", "120", "--retry-delay", "1", "--retry-all-errors"]
        container.exec("curl", *patiently, "localhost:8080/ping")
        assert container.exec("curl", "--json", "1", "localhost:8080/invocations") == "weights '1'"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent", "Cannot install absent"),
        ("inner @ {index}/inner/inner-2-py3-none-any.whl", "inner is required by its address"),
        ("-e git+file://{folder}/repository#egg=mine", "mine is required by its address"),
        ("./project", "With these wheels and no package index"),
    ],
)
def test_what_wheels_cannot_mend_is_an_error(runtime, tmp_path, index, line, cause):
    code = CODE | {
        "requirements.txt": f"--index-url {index}\n{line.format(index=index, folder=tmp_path)}",
        # Its build needs a package that it does not need afterwards.
        **project("own", "inner"),
    }
    write_tree(tmp_path / "m", MODEL | below("code", code))
    git = ["git", "-C", write_tree(tmp_path / "repository", {"setup.py": SETUP, "mine.py": ""})]
    git += ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in ("init", "add .", "commit -m Test"):
        subprocess.run([*git, *step.split()], check=True)
    with pytest.raises(api.UserError, match=cause):
        api.pack("m", "a.tar.gz", wheels=True, runner="process", cache=False)
    assert not (tmp_path / "a.tar.gz").exists()
