"""Optimized Hugging Face models answer 16 callers as the plain ones do."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import sagedock
from benchmarks.serving.answers import matches
from sagedock.images.prefix import ensure_prefix
from sagedock_contract import archives
from support import tiny_transformers
from support.endpoints import JSON, LocalEndpoint
from support.files import write_tree
from support.text_network import ONE_LANE, executed
from support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

SENTENCE_TRANSFORMER = """
from sentence_transformers import SentenceTransformer

def model_fn(model_dir):
    return SentenceTransformer(model_dir)

def predict_fn(data, model):
    return model.encode(data["inputs"])
"""
_choose = random.Random(0)


def text(**parameters):
    words = _choose.choices(tiny_transformers.WORDS, k=_choose.randint(2, 12))
    body = {"inputs": " ".join(words), "parameters": parameters}
    return sagedock.Sample(json.dumps(body).encode(), JSON)


def picture():
    """A bitmap of 4 by 4."""
    return sagedock.Sample(b"P6 4 4 255\n" + _choose.randbytes(48), "image/x-image")


@pytest.fixture(scope="module")
def runtime():
    return ensure_prefix("huggingface")


@pytest.fixture(scope="module")
def models(runtime, tmp_path_factory):
    names = ("classifier", "tagger", "embedder", "viewer", "generator")
    folder = tiny_transformers.build(runtime, tmp_path_factory.mktemp("models"), *names)
    shutil.copytree(folder / "embedder", folder / "sentences")
    write_tree(folder / "sentences", {"code/inference.py": SENTENCE_TRANSFORMER})
    return folder


def optimized(model, samples, folder, variables):
    """Fill the folder's store with the models "plain" and "fast"."""
    settings = {"framework": "huggingface", "runner": "process", "environment": variables}
    archive = folder / "fast.tar.gz"
    result = sagedock.optimize(model, archive, samples, engine="onnxruntime", **settings)
    shutil.copytree(model, folder / "models/plain/model")
    (folder / "models/fast").mkdir()
    archives.unpack(archive, folder / "models/fast/model")
    return [module for module in result.modules if module.engine]


def serve(runtime, folder, variables):
    settings = {"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_MODEL_SERVER_WORKERS": 4}
    return LocalEndpoint(runtime, folder, settings | ONE_LANE | variables)


def answers(server, model, samples):
    def ask(sample):
        return server.invoke(sample.body, sample.content_type, model=model).json()

    with ThreadPoolExecutor(16) as callers:
        return list(callers.map(ask, samples))


@pytest.mark.parametrize(
    ("name", "variables", "make"),
    [
        ("classifier", {}, text),
        ("tagger", {}, text),
        ("embedder", {"HF_TASK": "feature-extraction"}, text),
        ("sentences", {}, text),
        ("viewer", {}, picture),
    ],
)
def test_joined_calls_get_the_plain_answers(runtime, models, tmp_path, name, variables, make):
    samples = [make() for _ in range(100)]
    [module] = optimized(models / name, samples[:2], tmp_path, variables)
    assert (module.joins, module.pads) == (True, make is text), module.joining_reason
    with serve(runtime, tmp_path, variables) as server:
        for model in ("plain", "fast"):
            server.ready().load(model).json()
        right = answers(server, "plain", samples)

        def were_joined():
            assert matches(answers(server, "fast", samples), right)
            return executed(server, "fast", joined="true")

        wait_until(were_joined, "a joined call")


def test_generated_text_is_unchanged(runtime, models, tmp_path):
    samples = [text(do_sample=False, max_new_tokens=8) for _ in range(40)]
    optimized(models / "generator", samples[:2], tmp_path, {})
    with serve(runtime, tmp_path, {}) as server:
        for model in ("plain", "fast"):
            server.ready().load(model).json()
        assert answers(server, "fast", samples) == answers(server, "plain", samples)


def test_another_config_or_task_turns_the_engine_off(runtime, models, tmp_path):
    samples = [text() for _ in range(40)]
    assert optimized(models / "classifier", samples[:2], tmp_path, {})
    for config in tmp_path.glob("models/*/model/config.json"):
        config.write_text(json.dumps(json.loads(config.read_text()) | {"hidden_act": "relu"}))
    for variables, cause in (({}, "attributes"), ({"HF_TASK": "feature-extraction"}, "weights")):
        with serve(runtime, tmp_path, variables) as server:
            for model in ("plain", "fast"):
                server.ready().load(model).json()
            assert answers(server, "fast", samples) == answers(server, "plain", samples)
            assert not executed(server, "fast")
            assert f"its {cause}" in server.log()
