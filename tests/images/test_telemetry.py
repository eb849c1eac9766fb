"""No inference runtime reports its use, or keeps a report for later."""

import json

import pytest

from support.containers import docker
from support.files import write_tree

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

FILES = {
    "resolv.conf": "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n",
    # The container has only its loopback, where this stands in for the name server.
    "watch.py": """
        import json, pathlib, select, socket, subprocess, sys

        names = socket.socket(type=socket.SOCK_DGRAM)
        names.bind(("127.0.0.1", 53))
        subprocess.run(sys.argv[1], shell=True, check=True, stdout=sys.stderr)
        signs = {
            "look-up": select.select([names], [], [], 0)[0],
            "file": any(path.is_file() for path in pathlib.Path("/home/user").rglob("*")),
        }
        print(json.dumps([name for name, seen in signs.items() if seen]))
    """,
    "optimize.py": """
        import pathlib, torch
        from sagedock_serving.optimization.calls import ForwardCall
        from sagedock_serving.optimization.trial import Goal, Trial

        module, samples = torch.nn.Linear(32, 32).eval(), [ForwardCall((torch.ones(1, 32),), {})]
        with torch.no_grad():
            trial = Trial("", module, pathlib.Path("/model"), samples, Goal(None, "int8", 0.1))
            assert sum(bool(each.seconds) for each in trial.run().measurements) == 3
    """,
    "control.py": """
        import contextlib, socket, onnxruntime

        with contextlib.suppress(OSError):
            socket.gethostbyname("nowhere.invalid")
    """,
}


@pytest.mark.parametrize(
    ("command", "signs"),
    [
        ("env -u ORT_DISABLE_TELEMETRY python /test/optimize.py", []),
        ("python -c 'import onnxruntime, openvino; openvino.Core()'", []),
        ("env -u ORT_DISABLE_TELEMETRY python /test/control.py", ["look-up", "file"]),
    ],
    ids=["ours", "a handler's own import", "what would be seen"],
)
def test_nothing_is_sent_or_saved(pytorch_inference_image, tmp_path, command, signs):
    write_tree(tmp_path, FILES)
    options = ["--rm", "--network=none", "--env=HOME=/home/user", "--tmpfs=/home/user"]
    options += [
        f"--volume={tmp_path}:/test:ro",
        f"--volume={tmp_path}/resolv.conf:/etc/resolv.conf",
    ]
    seen = docker("run", *options, pytorch_inference_image, "python", "/test/watch.py", command)
    assert json.loads(seen) == signs
