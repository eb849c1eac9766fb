"""The commands with a Hugging Face model, which may be on the Hub and have no artifact."""

import json

import pytest

import sagedock as api
from sagedock.checking.contents import Contents
from sagedock.containers import Launch
from sagedock.containers.docker_options import create_options
from sagedock.images.prefix import ensure_prefix
from support.checks import assert_row, checked
from support.command import files_in, one_line_error, sagedock
from support.files import write_tree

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
