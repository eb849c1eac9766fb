"""Identical weights are held once, and no handler can tell."""

import struct
import zlib

import psutil
import pytest

from support.endpoints import PUPPET
from support.waiting import wait_until

# A layer's weights take 256 KiB. `file_of` names the file that a tensor is a mapping of.
TOOLS = """
import torch

def layer(seed):
    torch.manual_seed(seed)
    return torch.nn.Linear(256, 256).eval()

def file_of(tensor):
    for span, _, _, _, inode, *_ in map(str.split, open("/proc/self/maps")):
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= tensor.data_ptr() < end:
            return int(inode)
"""


def loading(code):
    return {"code/inference.py": PUPPET, "on_load.py": TOOLS + code}


def pooled(endpoint):
    return {path.stat().st_ino for path in endpoint.temp.glob("sagedock-serve-*/weights/*/*")}


def test_models_share_what_is_identical_until_the_last_has_gone(deploy, endpoint):
    first, second = (deploy(loading(f"trunk, head = layer(0), layer({n})")) for n in (1, 2))
    files = "[file_of(trunk.weight), file_of(head.weight)]"
    (body, head), (same, other) = (model.evaluate(files).json() for model in (first, second))
    assert body == same
    assert pooled(endpoint) == {body, head, other}
    assert len(pooled(endpoint)) == 3
    endpoint.unload(first.name).json()
    assert pooled(endpoint) == {body, other}
    right = "head(trunk(x := torch.ones(256))).equal(layer(2)(layer(0)(x)))"
    assert second.evaluate(right).json()
    endpoint.unload(second.name).json()
    assert [path.name for path in endpoint.temp.glob("sagedock-serve-*/weights/**/*")] == ["pool"]


def test_a_write_reaches_tied_weights_and_views_but_no_twin_and_no_other_model(deploy):
    code = """
network, tied, twin = layer(0), layer(1), layer(0)
tied.weight = network.weight
tied.register_buffer("column", network.weight[:, 3].detach())
tied.turned = network.weight.T.detach()
"""
    writer, earlier = deploy(loading(code)), deploy(loading(code))
    assert writer.evaluate("file_of(network.weight) == file_of(twin.weight) != 0").json()
    writer.evaluate("network.weight.data.fill_(7).numel()").json()
    sevens = "[bool((t == 7).all()) for t in (tied.weight, tied.column, tied.turned, twin.weight)]"
    assert writer.evaluate(sevens).json() == [True, True, True, False]
    for other in (earlier, deploy(loading(code))):
        assert other.evaluate("file_of(tied.weight) and tied.weight.equal(layer(0).weight)").json()


@pytest.mark.parametrize(
    "code",
    [
        "alias = network.weight.detach().numpy()",
        "alias = numpy.from_dlpack(network.weight.requires_grad_(False))",
        "alias = network.state_dict()['weight']",
        "alias = numpy.ones((256, 256), 'f'); network.weight.data = torch.from_numpy(alias)",
    ],
)
def test_weights_that_something_else_points_into_stay_where_they_are(deploy, code):
    model = deploy(loading(f"import numpy; network = layer(0); {code}"))
    model.evaluate("alias.__setitem__(..., 7)").json()
    assert model.evaluate("bool((network.weight == 7).all())").json()


@pytest.mark.parametrize(
    "code",
    [
        "network = layer(0).share_memory()",
        "torch.save(layer(0), 'w'); network = torch.load('w', mmap=True, weights_only=False)",
        "network = layer(0).to('meta')",
        "network = layer(0); network.weight = torch.nn.Parameter(network.weight.to_sparse())",
        "network = torch.nn.LazyLinear(256)",
    ],
)
def test_weights_that_are_mapped_or_not_in_plain_memory_are_left_alone(deploy, endpoint, code):
    model = deploy(loading(f"{code}; plain = layer(1)"))
    assert pooled(endpoint) == {model.evaluate("file_of(plain.weight)").json()}


@pytest.mark.parametrize(
    "code",
    [
        "torch.jit.script(layer(0)).save('w'); network = torch.jit.load('w')",
        "torch.save(layer(0), 'w'); network = torch.load('w', weights_only=False)",
        "network = torch.inference_mode()(layer)(0)",
        "network = layer(0).bfloat16()",
    ],
)
def test_each_way_of_loading_is_shared(deploy, endpoint, code):
    warm_up = "x = torch.ones(256, dtype=network.weight.dtype); run = torch.no_grad()(network)"
    model = deploy(loading(f"{code}; {warm_up}; before = [run(x) for _ in range(3)][-1]"))
    assert pooled(endpoint) == {model.evaluate("file_of(network.weight)").json()}
    assert model.evaluate("run(x).equal(before)").json()


def test_weights_with_the_same_checksum_are_told_apart(deploy):
    # Whatever ends with its own CRC has the same one.
    starts = [bytes([n]) * (2**16 - 4) for n in (1, 2)]
    contents = [start + zlib.crc32(start).to_bytes(4, "little") for start in starts]
    assert len(set(map(zlib.crc32, contents))) == 1
    code = """
network = torch.nn.Module()
values = list(open("w", "rb").read())
network.table = torch.nn.Parameter(torch.tensor(values, dtype=torch.uint8), False)
"""
    models = [deploy(loading(code) | {"w": content}) for content in contents]
    facts = "[int(network.table[0]), bool(file_of(network.table))]"
    assert [model.evaluate(facts).json() for model in models] == [[1, True], [2, False]]


def test_models_share_what_each_mapped_from_its_own_safetensors(deploy, endpoint):
    code = """
values = torch.from_file("model.safetensors", shared=False, size=2**16)
network = torch.nn.ParameterList([values]); del values
"""
    files = loading(code) | {"model.safetensors": struct.pack("f", 3) * 2**16}
    models = [deploy(files) for _ in "ab"]
    [file] = pooled(endpoint)
    for model in models:
        facts = "[file_of(network[0]), network[0].mean().item()]"
        assert model.evaluate(facts).json() == [file, 3]


def test_a_buffer_can_still_grow(deploy):
    model = deploy(loading("network = layer(0); network.register_buffer('b', torch.ones(2**16))"))
    assert model.evaluate("len(network.b.resize_(2**17))").json() == 2**17


def test_an_idle_worker_returns_what_its_requests_used(deploy):
    # The last block keeps the allocator from shrinking its heap by itself.
    code = "globals().update(last=[b'x' * 50_000 for _ in range(2000)][-1]) or os.getpid()"
    model = deploy(PUPPET)
    worker = psutil.Process(model.evaluate("os.getpid()").json())
    before = worker.memory_info().rss
    model.evaluate(code).json()
    wait_until(lambda: worker.memory_info().rss < before + 50_000_000, "the memory's return")


def test_a_killed_workers_files_go(deploy, endpoint):
    model = deploy(loading("network = layer(os.getpid())"))
    (old,) = endpoint.temp.glob("sagedock-serve-*/weights/pool/*")
    assert model.evaluate("os.kill(os.getpid(), 9)").status == 500
    assert {model.evaluate("file_of(network.weight)").json()} == pooled(endpoint)
    assert not old.exists()


def test_a_handlers_thread_keeps_its_weights_in_place(deploy, endpoint):
    thread = "__import__('threading').Thread(target=time.sleep, args=[999], daemon=True).start()"
    model = deploy(loading(f"network = layer(0); {thread}"))
    assert model.evaluate("file_of(network.weight)").json() == 0
    assert f"{model.name!r}: a worker keeps its own copy of weights" in endpoint.log()


def test_a_file_that_cannot_be_written_costs_only_the_sharing(deploy, endpoint):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, -1))"
    model = deploy(loading(f"network = layer(0); {limit}"))
    assert model.evaluate("network.weight.equal(layer(0).weight)").json()
    assert not pooled(endpoint)


def test_a_model_outlives_its_files(deploy, endpoint):
    model = deploy(loading("network = layer(0)"))
    for path in list(endpoint.temp.glob("sagedock-serve-*/weights/*/*")):
        path.unlink()
    assert model.evaluate(
        "file_of(network.weight) and network.weight.equal(layer(0).weight)"
    ).json()


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "links"), [("true", [3]), ("false", [])])
def test_a_models_workers_share_unless_told_not_to(single, setting, links):
    env = {"SAGEMAKER_MODEL_SERVER_WORKERS": 2, "SAGEDOCK_SHARE_WEIGHTS": setting}
    with single(loading("network = layer(0)"), **env) as endpoint:
        endpoint.ready()
        wait_until(lambda: "(workers: 2)" in endpoint.log(), "the second worker")
        files = endpoint.temp.glob("sagedock-serve-*/weights/pool/*")
        assert [path.stat().st_nlink for path in files] == links
