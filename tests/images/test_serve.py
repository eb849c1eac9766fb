"""What `serve` does as a container's PID 1, and under its limits."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.endpoints import PUPPET, ContainerEndpoint
from support.files import write_tree
from support.frameworks import FRAMEWORKS
from support.packages import wheel
from support.selection import every_row, sample_rows
from support.waiting import wait_until

LOCKED_DOWN = ["--user=54321:54321", "--read-only", "--tmpfs=/tmp:exec", "--cap-drop=ALL"]
THREADS = "__import__('torch').get_num_threads()"
# A project that pip builds with no index, since it already holds its wheel.
PROJECT = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "made"\nbackend-path = ["."]',
    "made.py": """
        import glob, os, shutil
        def build_wheel(folder, *_, **__):
            return os.path.basename(shutil.copy(*glob.glob("*.whl"), folder))
    """,
    **wheel(".", "farewell", "2.0"),
}
FILL = """
    from sagedock_contract.runtime.limits import memory_available
    ballast = b"x" * (memory_available() - (80 << 20))
"""


def holding(mebibytes):
    return {"code/inference.py": PUPPET, "on_load.py": f"ballast = b'x' * ({mebibytes} << 20)"}


def weighing(mebibytes, number):
    """Parameters of 10 MiB each, which differ from those of any other number."""
    values = range(100 * number, 100 * number + mebibytes // 10)
    tensors = f"(torch.full([10 << 18], float(value)) for value in {values})"
    on_load = f"import torch; network = torch.nn.ParameterList({tensors})"
    return {"code/inference.py": PUPPET, "on_load.py": on_load}


def memory(mebibytes):
    return [f"--memory={mebibytes}m", f"--memory-swap={mebibytes}m"]


def workers(endpoint):
    return endpoint.request("GET", "/execution-parameters").json()["MaxConcurrentTransforms"]


@pytest.fixture
def locked_down(inference_image, tmp_path_factory):
    """Under any UID and a read-only root, with requirements."""
    model = tmp_path_factory.mktemp("model")
    model.chmod(0o755)
    files = {
        "inference.py": PUPPET,
        "requirements.txt": "greeting\nfarewell @ git+file:///opt/ml/model/project",
        "gitconfig": "[safe]\ndirectory = *",
        **wheel(".", "greeting", "1.0"),
    }
    write_tree(model / "code", files)
    commit = "git init && git add . && git -c user.name=test -c user.email= commit -m Test"
    subprocess.check_output(commit, shell=True, cwd=write_tree(model / "project", PROJECT))
    variables = {"PIP_NO_INDEX": 1, "GIT_CONFIG_GLOBAL": "/opt/ml/model/code/gitconfig"}
    with ContainerEndpoint(inference_image, model, variables, options=LOCKED_DOWN) as endpoint:
        yield endpoint.ready()


@every_row
def test_any_uid_with_a_read_only_root_installs_reaps_and_drains(framework, locked_down):
    endpoint = locked_down
    facts = "[os.getuid(), __import__('greeting').VERSION, __import__('farewell').VERSION]"
    assert endpoint.evaluate(facts).json() == [54321, "1.0", "2.0"]
    assert endpoint.evaluate("(pathlib.Path.home() / 'cache').write_text('x')").json() == 1
    assert endpoint.evaluate(FRAMEWORKS[framework]["two-plus-three"]).json() == 5

    pid = endpoint.evaluate("int(subprocess.check_output('true & echo $!', shell=True))").json()
    wait_until(lambda: not endpoint.evaluate(f"os.path.exists('/proc/{pid}')").json(), "reaping")

    with ThreadPoolExecutor() as threads:
        running = threads.submit(endpoint.evaluate, "[print('begun'), wait('/tmp/go'), 7][2]")
        wait_until(lambda: "begun" in endpoint.log(), "the request to start")
        endpoint.signal("SIGTERM")
        wait_until(lambda: "Stopping" in endpoint.log(), "the drain to start")
        endpoint.exec("sh", "-c", "touch /tmp/go &")
        assert running.result().json() == 7
    assert endpoint.wait() == 0


@sample_rows("pytorch")
def test_a_model_that_cannot_load_ends_the_container(inference_image, tmp_path):
    model = write_tree(tmp_path / "model", {"code/inference.py": "import no_such_package"})
    with ContainerEndpoint(inference_image, model) as endpoint:
        assert endpoint.wait() == 1
        assert 'File "/opt/ml/model/code/inference.py", line 1' in endpoint.log()
        assert "No module named 'no_such_package'" in endpoint.log()


@pytest.mark.rarely_changed
def test_torchvision_and_compile_work_for_a_uid_with_no_name(pytorch_inference_image, tmp_path):
    files = {"code/inference.py": PUPPET, "on_load.py": "import torch, torchvision"}
    model = write_tree(tmp_path / "model", files)
    with ContainerEndpoint(pytorch_inference_image, model, options=LOCKED_DOWN) as endpoint:
        assert (
            endpoint.ready().evaluate("torchvision.models.resnet18().fc.in_features").json() == 512
        )
        assert endpoint.evaluate("torch.compile(lambda x: x + 1)(torch.ones(1)).item()").json() == 2
        assert "no C++ compiler" in endpoint.log()


@sample_rows("pytorch")
def test_a_load_that_exhausts_memory_gets_507_and_costs_no_worker(inference_image, tmp_path):
    # The model in place is the larger, and so the kernel's choice if the loader did nothing.
    write_tree(tmp_path / "store/large/model", holding(800))
    write_tree(tmp_path / "store/late/model", holding(750))
    write_tree(tmp_path / "store/snug/model", {"code/inference.py": PUPPET, "on_load.py": FILL})
    options = memory(1500) + LOCKED_DOWN
    with ContainerEndpoint(
        inference_image, tmp_path / "store", multi_model=True, options=options
    ) as endpoint:
        endpoint.ready().load("large").json()
        pid = endpoint.evaluate("os.getpid()", "large").json()
        for _ in range(2):
            assert "1500 MiB" in endpoint.load("late").error(507)
            assert endpoint.evaluate("os.getpid()", "large").json() == pid
        assert "150 MiB would be left" in endpoint.load("snug").error(507)
        endpoint.unload("large").json()
        endpoint.load("late").json()

        greedy = endpoint.evaluate("len(b'x' * (1500 << 20))", "late")
        assert "ran out of memory" in greedy.error(500)
        assert endpoint.evaluate("len(ballast) >> 20", "late").json() == 750


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("options", "ballast", "workers_and_threads"),
    [
        (["--cpus=1"], 1, (1, 1)),
        (["--cpus=2"], 1, (2, 1)),
        (["--cpus=2", *memory(1100)], 500, (1, 2)),
    ],
)
def test_sizing_follows_the_containers_limits(
    pytorch_inference_image, tmp_path, options, ballast, workers_and_threads
):
    model = write_tree(tmp_path / "model", holding(ballast))
    with ContainerEndpoint(pytorch_inference_image, model, options=options) as endpoint:
        endpoint.ready()
        assert (workers(endpoint), endpoint.evaluate(THREADS).json()) == workers_and_threads


@pytest.mark.rarely_changed
def test_shared_weights_count_as_memory_in_use(pytorch_inference_image, tmp_path):
    """Their files' pages look free to the kernel."""
    for number in range(8):
        write_tree(tmp_path / f"store/{number}/model", weighing(150, number))
    with ContainerEndpoint(
        pytorch_inference_image, tmp_path / "store", multi_model=True, options=memory(1100)
    ) as endpoint:
        endpoint.ready()
        for copy in range(8):
            endpoint.load(f"copy-{copy}", endpoint.store / "0/model").json()
        refused = next(name for name in "1234567" if endpoint.load(name).status == 507)
        endpoint.unload("1").json()
        endpoint.unload("2").json()
        endpoint.load(refused).json()


@pytest.mark.rarely_changed
def test_a_small_tmp_costs_only_the_sharing(pytorch_inference_image, tmp_path):
    model = write_tree(tmp_path / "model", weighing(50, 0))
    variables, options = {"SAGEMAKER_MODEL_SERVER_WORKERS": 2}, ["--tmpfs=/tmp:size=25m"]
    with ContainerEndpoint(pytorch_inference_image, model, variables, options=options) as endpoint:
        means = endpoint.ready().evaluate("[int(each.max()) for each in network]").json()
        assert means == [0, 1, 2, 3, 4]
        assert (
            endpoint.evaluate("open('/tmp/own', 'wb', 0).write(bytes(12 << 20))").json() == 12 << 20
        )
        assert "shares 10.0 MiB" in endpoint.log()
        assert "enlarge /tmp" in endpoint.log()
