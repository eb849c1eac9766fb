"""Only the position that a graph reads is computed, and its results stay the same."""

import json
import subprocess

import pytest

SCRIPT = """
import json, numpy as np, onnx, onnx.parser, onnx_ir as ir
from sagedock_serving.executor.engines import import_onnxruntime
from sagedock_serving.optimization.pushdown import push_down_gathers

GRAPH = '''
<ir_version: 10, opset_import: ["" : 20]>
g (float[b, n, 4] x, float[b, 1, 4] each, float[4, 4] w, float[4] v, float[b, n, n] mix)
    => (float[?, 4] y %(also)s) {
    i = Constant<value_int = %(index)d>()
    mixed = MatMul(mix, x)
    a = MatMul(mixed, w)
    c = Add(a, each)
    d = LayerNormalization<axis = %(over)d>(c, v, v)
    e = Gelu(d)
    f = Add(e, d)
    y = Gather<axis = %(axis)d>(f, i)
}'''
CHANGES = {
    "first": {}, "second": {"index": 1}, "rows": {"axis": 0},
    "also returned": {"also": ", float[b, n, 4] c"}, "norm of all": {"over": 1},
}
random = np.random.default_rng(0)
shapes = {"x": (2, 3, 4), "each": (2, 1, 4), "w": (4, 4), "v": (4,), "mix": (2, 3, 3)}
inputs = {name: random.random(shape, np.float32) for name, shape in shapes.items()}

def run(proto):
    return import_onnxruntime().InferenceSession(proto.SerializeToString()).run(None, inputs)

found = {}
for name, change in CHANGES.items():
    text = GRAPH % ({"also": "", "index": 0, "over": -1, "axis": 1} | change)
    proto = onnx.parser.parse_model(text)
    proto = onnx.shape_inference.infer_shapes(proto)
    model = ir.from_proto(proto)
    push_down_gathers(model.graph)
    for right, given in zip(run(proto), run(ir.to_proto(model)), strict=True):
        np.testing.assert_allclose(given, right, atol=1e-5)
    found[name] = sorted({node.inputs[0].name for node in model.graph if node.op_type == "Gather"})
print(json.dumps(found))
"""


@pytest.mark.rarely_changed
def test_the_first_position_is_taken_as_early_as_nothing_needs_the_others(runtime):
    command = [runtime.bin / "python", "-c", SCRIPT]
    done = subprocess.run(command, env=runtime.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "first": ["each", "mixed"],
        "second": ["f"],
        "rows": ["f"],
        "also returned": ["c"],
        "norm of all": ["d"],
    }
