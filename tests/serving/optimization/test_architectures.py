"""Each kind of network agrees with PyTorch on new requests, or is left to it with a reason."""

import pytest

from support.files import write_tree

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

HANDLER = """
import json, types
import torch
from torch import nn
from torchvision import models
from torchvision.models.detection import FasterRCNN, rpn
from torchvision.models.mobilenetv3 import InvertedResidualConfig
from torchvision.ops import MultiScaleRoIAlign

class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(100, 32)
        self.layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)

    def forward(self, ids, *, mask):
        return self.layer(self.words(ids), src_key_padding_mask=mask == 0)[:, 0]

class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(8, 40), nn.Conv1d(2, 40, 3)

    def forward(self, rows, signals):
        left, right = self.left(rows), self.right(signals).amax(2)
        return {"score": (left * right).sum(1), "parts": (left, right)}

class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 40)

    def forward(self, rows):
        return self.layer(rows) if bool(rows.sum() > 0) else -self.layer(rows).relu()

def detector():
    backbone = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.ReLU(), nn.Conv2d(8, 8, 3, 2))
    backbone.out_channels = 8
    return FasterRCNN(
        backbone, 3, min_size=64, max_size=64, rpn_post_nms_top_n_test=4,
        rpn_anchor_generator=rpn.AnchorGenerator(((16,),), ((1.0,),)),
        box_roi_pool=MultiScaleRoIAlign(["0"], 2, 1),
    )

def model_fn(model_dir):
    torch.manual_seed(0)
    block = InvertedResidualConfig(16, 3, 32, 16, True, "HS", 1, 1, 1.0)
    networks = {
        "residual": models.resnet.BasicBlock(3, 3),
        "mobile": models.MobileNetV3([block], 32, 5),
        "upsampling": nn.Sequential(
            nn.Conv2d(3, 8, 3, 2), nn.GroupNorm(2, 8), nn.ConvTranspose2d(8, 2, 2, 2),
            nn.Upsample(scale_factor=2, mode="bilinear"),
        ),
        "text": Text(),
        "recurrent": nn.LSTM(8, 16, batch_first=True, bidirectional=True),
        "towers": Towers(),
        "script": torch.jit.script(Branching()),
        "detection": detector(),
    }
    return types.SimpleNamespace(networks={name: each.eval() for name, each in networks.items()})

def transform_fn(model, body, content_type, accept):
    name, count, length, seed = json.loads(body)
    torch.manual_seed(seed)
    arguments, keywords = [torch.rand(count, 3, 32, 32)], {}
    if name == "text":
        arguments = [torch.randint(100, (count, length))]
        keywords = {"mask": (torch.arange(length) <= torch.arange(count)[:, None] + 3).long()}
    elif name in ("recurrent", "script"):
        arguments = [torch.randn(count, length, 8)]
    elif name == "towers":
        arguments = [torch.randn(count, 8), torch.randn(count, 2, length)]
    with torch.no_grad():
        result = model.networks[name](*arguments, **keywords)
    leaves = torch.utils._pytree.tree_leaves(result)
    return json.dumps([number for leaf in leaves for number in leaf.flatten().tolist()[:500]])
"""
WHOLLY = ("residual", "mobile", "upsampling", "text", "recurrent", "towers", "script")
ENGINE = "openvino"


@pytest.fixture(scope="module")
def optimized(optimize):
    requests = [[name, 2, length, 0] for name in (*WHOLLY, "detection") for length in (6, 9)]
    return optimize({"code/inference.py": HANDLER}, requests, f"--engine={ENGINE}")


@pytest.fixture(scope="module")
def both(optimized, endpoint):
    for name, files in (("eager", optimized.original), ("fast", optimized.files)):
        write_tree(endpoint.store / name / "model", files)
        endpoint.load(name).json()
    yield endpoint
    for name in ("eager", "fast"):
        endpoint.unload(name).json()


def engine_calls_while_agreeing(endpoint, name):
    def calls():
        return endpoint.metric("sagedock_module_calls_total", model="fast", engine=ENGINE) or 0

    before = calls()
    # The first call with a shape is answered by PyTorch.
    for seed, (count, length) in enumerate([(2, 6), (1, 5), (5, 14)] * 4, 1):
        right, given = (
            endpoint.invoke([name, count, length, seed], model=model).json()
            for model in ("eager", "fast")
        )
        assert given == pytest.approx(right, abs=1e-4 * max(map(abs, right)))
    return calls() - before


@pytest.mark.parametrize("name", WHOLLY)
def test_it_agrees_on_other_sizes_and_values(optimized, both, name):
    assert optimized.modules[f"model.networks[{name!r}]"]["engine"] == ENGINE
    assert engine_calls_while_agreeing(both, name) > 0


def test_a_detector_is_left_eager_with_a_reason_and_its_parts_are_tried(optimized, both):
    whole = optimized.modules["model.networks['detection']"]
    assert (whole["engine"], bool(whole["reason"])) == (None, True)
    assert any(path.startswith(f"{whole['path']}.") for path in optimized.modules)
    engine_calls_while_agreeing(both, "detection")
