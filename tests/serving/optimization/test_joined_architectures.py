"""Eight architectures, called by 16 callers with varied shapes, agree with the plain artifact."""

import random

import pytest

from support.containers import CHECKOUT
from support.endpoints import LocalEndpoint
from support.files import write_tree
from support.text_network import ONE_LANE, ask_all, executed
from support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

HANDLER = """
import json
import torch, transformers as hf
from torch import nn
from torchvision import models

SMALL = dict(vocab_size=99, hidden_size=32, num_hidden_layers=1, num_attention_heads=2)

class Embedder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = hf.RobertaModel(hf.RobertaConfig(**SMALL, intermediate_size=64))

    def forward(self, batch):
        mask = batch.attention_mask[..., None]
        return (self.encoder(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)

class Centred(nn.Linear):
    def forward(self, rows):
        return super().forward(rows - rows.mean(0))

def model_fn(model_dir):
    torch.manual_seed(0)
    block = models.mobilenetv3.InvertedResidualConfig(16, 3, 32, 16, True, "HS", 1, 1, 1.0)
    networks = {
        "bert": hf.BertForTokenClassification(hf.BertConfig(**SMALL, intermediate_size=64)),
        "roberta": Embedder(),
        "t5": hf.T5EncoderModel(hf.T5Config(**SMALL, d_kv=8, d_ff=64, num_layers=1)),
        "gpt2": hf.GPT2LMHeadModel(hf.GPT2Config(**SMALL, use_cache=False)),
        "vit": hf.ViTModel(hf.ViTConfig(**SMALL, image_size=32, patch_size=8)),
        "resnet": models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], 5),
        "mobilenet": models.MobileNetV3([block], 32, 5),
        "lstm": nn.LSTM(8, 16, batch_first=True, bidirectional=True),
        "centred": Centred(8, 4),
    }
    return {name: each.eval() for name, each in networks.items()}

def transform_fn(model, body, content_type, accept):
    name, rows, length, seed = json.loads(body)
    torch.manual_seed(seed)
    mask = (torch.arange(length) < length - torch.arange(rows)[:, None]).long()
    text = hf.BatchEncoding({"input_ids": torch.randint(99, mask.shape), "attention_mask": mask})
    with torch.no_grad():
        if name in ("bert", "t5", "gpt2"):
            result = model[name](**text)
        elif name == "roberta":
            result = model[name](text)
        elif name in ("lstm", "centred"):
            result = model[name](torch.randn(rows, 6, 8))
        else:
            result = model[name](torch.randn(rows, 3, 32, 32))
    leaves = torch.utils._pytree.tree_leaves(result)
    return json.dumps([number for leaf in leaves for number in leaf.flatten().tolist()])
"""
PADDED, JOINED = ("bert", "roberta", "t5", "gpt2"), ("vit", "resnet", "mobilenet", "lstm")
NAMES = (*PADDED, *JOINED, "centred")


@pytest.mark.parametrize("engine", ["onnxruntime", "pytorch"])
def test_each_is_joined_and_agrees_or_has_a_reason(optimize, runtime, tmp_path, engine):
    requirements = (CHECKOUT / "benchmarks/serving/libraries.txt").read_text()
    files = {"code/inference.py": HANDLER, "code/requirements.txt": requirements}
    samples = [[name, 2, length, 0] for name in NAMES for length in (6, 9)]
    optimized = optimize(files, samples, f"--engine={engine}")
    modules = {name: optimized.modules[f"model[{name!r}]"] for name in NAMES}
    assert {name: (m["engine"], m["joins"], m["pads"]) for name, m in modules.items()} == {
        name: (engine, name != "centred", name in PADDED) for name in NAMES
    }
    assert "mean may depend on the other rows" in modules["centred"]["joining_reason"]

    write_tree(tmp_path / "models/plain/model", files)
    write_tree(tmp_path / "models/fast/model", optimized.files)
    variables = {"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_MODEL_SERVER_WORKERS": 8}
    with LocalEndpoint(runtime, tmp_path, variables | ONE_LANE) as server:
        for model in ("plain", "fast"):
            server.ready().load(model).json()
        wait_until(
            lambda: server.metric("sagedock_workers", model="fast", state="ready") == 8, "all"
        )
        for name in NAMES:
            choose, before = random.Random(name), executed(server, "fast", joined="true")
            requests = [[name, choose.randint(1, 3), choose.randint(3, 12), n] for n in range(200)]
            right, given = (ask_all(server, requests, model) for model in ("plain", "fast"))
            for expected, reply in zip(right, given, strict=True):
                scale = max(map(abs, expected.json()))
                assert reply.json() == pytest.approx(expected.json(), abs=1e-4 * scale)
            assert (executed(server, "fast", joined="true") > before) == (name != "centred"), name
