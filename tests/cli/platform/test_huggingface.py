"""The commands with a Hugging Face model, which may be on the Hub and have no artifact."""

import json
import threading
from http.server import ThreadingHTTPServer

import pytest

import sagedock as api
from sagedock.checking.contents import Contents
from sagedock.containers import Launch
from sagedock.containers.docker_options import create_options
from sagedock.images.prefix import ensure_prefix
from support.checks import assert_row, checked
from support.command import files_in, one_line_error, sagedock
from support.files import write_tree
from support.hub import TOKEN, Hub

CONFIG = json.dumps({"model_type": "bert", "architectures": ["BertForMaskedLM"]})
SAVED = {"config.json": CONFIG, "model.safetensors": "weights"}
SAVED |= dict.fromkeys(("tokenizer.json", "tokenizer_config.json", "spiece.model"), "{}")
CHECKPOINT = {"checkpoint-5/trainer_state.json": "{}", "checkpoint-5/optimizer.pt": "moments"}
IMPORTS = {"code/inference.py": "import transformers"}
HANDLER = """
import pathlib

def model_fn(model_dir):
    return pathlib.Path(model_dir, "model.safetensors").read_text()

def predict_fn(request, weights):
    return [weights, request["inputs"]]
"""


@pytest.mark.parametrize(
    ("files", "framework"),
    [
        (SAVED, "huggingface"),
        (SAVED | {"code/requirements.txt": "nltk"}, "huggingface"),
        (SAVED | {"code/inference.py": "import torch\nimport transformers"}, "huggingface"),
        (SAVED | IMPORTS | {"code/requirements.txt": "transformers"}, "pytorch"),
        (SAVED | {"code/inference.py": "import torch"}, "pytorch"),
        (SAVED | {"model.pt": "traced"}, "pytorch"),
        (IMPORTS | {"model.pth": "weights"}, "pytorch"),
        ({"model.pt": "", "code/inference.py": "", "code/train.py": "import peft"}, "pytorch"),
        (SAVED | IMPORTS | {"code/transformers/__init__.py": ""}, "pytorch"),
        (SAVED | {"inference.py": "call(['pip', 'install', it])\nimport transformers"}, "pytorch"),
        (SAVED | {"inference.py": "try:\n import transformers\nexcept ImportError: 0"}, "pytorch"),
        (SAVED | {"1/saved_model.pb": ""}, "tensorflow"),
        ({"config.json": "[", "model.safetensors": ""}, "pytorch"),
    ],
)
def test_check_leaves_to_pytorch_what_that_can_serve(tmp_path, files, framework):
    assert Contents(write_tree(tmp_path, files), is_code=False).guess_framework() == framework


@pytest.mark.parametrize(
    ("files", "framework", "is_kept"),
    [
        (SAVED, "huggingface", False),
        (SAVED, "pytorch", True),
        (SAVED | IMPORTS, "huggingface", True),
        ({"config.json": CONFIG}, "huggingface", True),
    ],
)
def test_pack_drops_only_checkpoints_that_nothing_reads(
    tmp_path, capsys, files, framework, is_kept
):
    files = files | {"checkpoint-6/notes.txt": "not a Trainer's"}
    model = write_tree(tmp_path / "model", files | CHECKPOINT)
    archive = api.pack(model, tmp_path / "model.tar.gz", framework=framework)
    assert files_in(archive) == files | (CHECKPOINT if is_kept else {})
    assert ("Left out the Trainer's checkpoints" in capsys.readouterr().err) != is_kept


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("serve", "HF_MODEL_ID"),
        ("serve --store -e HF_MODEL_ID=a/b", "path of a store"),
        ("check", "HF_MODEL_ID"),
        ("pack -o model.tar.gz", "HF_MODEL_ID"),
        ("transform in out", "HF_MODEL_ID"),
        ("transform model one two out", "one MODEL"),
    ],
)
def test_a_command_with_no_model_says_how_to_name_one(tmp_path, arguments, words):
    assert words in one_line_error(sagedock(*arguments.split(), cwd=tmp_path))


def test_a_container_gets_the_hosts_way_to_the_hub_but_not_its_token(tmp_path, monkeypatch):
    for name in ("HF_HUB_DISABLE_XET", "HF_HUB_ETAG_TIMEOUT", "HF_TOKEN"):
        monkeypatch.setenv(name, "1")
    options = create_options(Launch([], tmp_path, environment={"HF_HUB_ETAG_TIMEOUT": "5"}))
    assert "--env=HF_HUB_DISABLE_XET=1" in options
    assert not [each for each in options if "ETAG" in each or "HF_TOKEN" in each]


@pytest.fixture
def on_hub(tmp_path):
    """The settings for a private model with a handler of ours. Its token must end up in no file."""
    ensure_prefix("huggingface")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        files = SAVED | {
            "code/requirements.txt": "a-strangers-package",
            "MAR-INF/MANIFEST.json": "",
        }
        server.files, server.sent = {name: text.encode() for name, text in files.items()}, []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_MODEL_ID": "org/model",
            "HF_MODEL_REVISION": "v2",
            "HF_API_TOKEN": TOKEN,
            "SAGEMAKER_MODEL_SERVER_WORKERS": "1",
        }
        code = write_tree(tmp_path / "code", {"inference.py": HANDLER})
        yield {"environment": environment, "code": code, "runner": "process"}
        server.shutdown()
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and TOKEN.encode() in p.read_bytes()]


def as_flags(settings):
    variables = (f"--env={name}={value}" for name, value in settings["environment"].items())
    return ["--runner=process", f"--code={settings['code']}", *variables]


@pytest.mark.slow
def test_a_hub_model_is_served_with_no_artifact(on_hub, capfd):
    with api.Endpoint(None, **on_hub) as endpoint:
        assert json.loads(endpoint.invoke('{"inputs": 1}').body) == ["weights", 1]
    assert TOKEN not in "".join(capfd.readouterr())


@pytest.mark.slow
def test_a_hub_model_is_packed_without_what_a_server_would_run(on_hub, tmp_path):
    packed = files_in(api.pack(None, tmp_path / "model.tar.gz", **on_hub))
    assert packed.keys() == {*SAVED, "code/inference.py"}
    del on_hub["code"]
    assert files_in(api.pack(None, tmp_path / "model.tar.gz", **on_hub)) == SAVED

    on_hub["environment"]["HF_API_TOKEN"] = "hf_Mistaken"
    with pytest.raises(api.UserError, match="HF_API_TOKEN") as raised:
        api.pack(None, tmp_path / "model.tar.gz", **on_hub)
    assert "Mistaken" not in str(raised.value)


@pytest.mark.slow
def test_a_hub_model_is_checked_with_a_warning(on_hub):
    rows = checked('--data={"inputs": 1}', *as_flags(on_hub))
    assert_row(rows["download"], "warn", "network isolation")
    assert_row(rows["request"], "pass", "weights")


@pytest.mark.slow
@pytest.mark.rarely_changed
def test_an_empty_folder_stands_for_a_hub_model_in_a_transform(on_hub, tmp_path):
    (tmp_path / "empty").mkdir()
    write_tree(tmp_path, {"rows.jsonl": '{"inputs": 1}\n{"inputs": 2}\n'})
    done = sagedock("transform", "empty", "rows.jsonl", "out", *as_flags(on_hub), cwd=tmp_path)
    assert TOKEN not in done.stdout + done.stderr
    lines = (tmp_path / "out/rows.jsonl.out").read_text().splitlines()
    assert list(map(json.loads, lines)) == [["weights", 1], ["weights", 2]]


@pytest.mark.slow
@pytest.mark.rarely_changed
def test_a_job_downloads_with_a_token_that_its_folder_does_not_keep(on_hub, tmp_path):
    script = """
        import huggingface_hub, os
        folder = os.environ["SM_MODEL_DIR"]
        huggingface_hub.snapshot_download("org/model", revision="v2", local_dir=folder)
    """
    job = api.TrainingJob(
        source=write_tree(tmp_path / "source", {"train.py": script}),
        framework="huggingface",
        runner="process",
        environment=on_hub["environment"] | {"HF_TOKEN": TOKEN},
        jobs_folder=tmp_path / "jobs",
    )
    saved = files_in(api.train(job).folder.model)
    assert saved["model.safetensors"] == "weights"
    assert TOKEN not in str(saved)
