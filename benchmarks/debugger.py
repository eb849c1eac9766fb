"""CPU time and peak memory of all default rules and the report, on trials of growing length.

python benchmarks/debugger.py needs 2 GB of temporary space, and no Docker engine.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sagedock.images.prefix import ensure_prefix
from sagedock_contract.rules import EXIT_FIRED

STEPS = (1, 100, 300, 1000)
MEMORY_LIMIT_MIB = 500
# Each step saves 2 MB. The labels can be learnt, so that no rule fires and stops reading early.
TRAIN = """
import sys, torch, smdebug.pytorch as smd
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Linear(384, 320), nn.ReLU(), nn.Linear(320, 256), nn.ReLU(),
    nn.Linear(256, 64), nn.Tanh(), nn.Linear(64, 10),
)
collections = ["relu_input", "relu_output", "tanh_input"]
hook = smd.Hook(
    sys.argv[1],
    save_config=smd.SaveConfig(save_interval=1),
    include_collections=["weights", "biases", "gradients", *collections],
    include_regex=["Loss_input"],
)
for name in collections:
    hook.get_collection(name)
criterion, optimizer = nn.CrossEntropyLoss(), torch.optim.Adam(model.parameters(), lr=3e-4)
hook.register_module(model)
hook.register_loss(criterion)
hook.set_mode(smd.modes.TRAIN)
for _ in range(int(sys.argv[2])):
    inputs = torch.randn(48, 384)
    optimizer.zero_grad()
    criterion(model(inputs), inputs[:, :10].argmax(1)).backward()
    optimizer.step()
hook.close()
"""


def measure(steps: int) -> tuple[float, float, float]:
    """The trial's size in GB, CPU seconds, and peak resident MiB."""
    prefix = ensure_prefix("pytorch")
    python = prefix.bin / "python"
    environment = prefix.environment | {"SMDEBUG_LOG_LEVEL": "error", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        trial, report = Path(scratch, "trial"), Path(scratch, "report.html")
        subprocess.run([python, "-c", TRAIN, trial, str(steps)], env=environment, check=True)
        size = sum(path.stat().st_size for path in trial.rglob("*.tfevents"))
        command: list[str | Path] = [python, "-m", "sagedock_debugger", trial, "--report", report]
        debugger = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        _, status, usage = os.wait4(debugger.pid, 0)
        debugger.returncode = os.waitstatus_to_exitcode(status)
        if debugger.returncode == EXIT_FIRED:
            sys.exit(f"A rule fired, and so stopped reading early:\n{debugger.communicate()[0]}")
        if debugger.returncode or not report.exists():
            sys.exit("The debugger failed.")
    return size / 1e9, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    print("| Steps | Trial (GB) | CPU (s) | Each further step (ms) | Peak memory (MiB) |")
    print("|---|---|---|---|---|")
    start_up = 0.0
    for steps in STEPS:
        size, seconds, memory = measure(steps)
        start_up = start_up or seconds
        each = f"{1000 * (seconds - start_up) / (steps - 1):.1f}" if steps > 1 else ""
        print(f"| {steps:,} | {size:.2f} | {seconds:.1f} | {each} | {memory:.0f} |", flush=True)
        if memory > MEMORY_LIMIT_MIB:
            sys.exit(f"That is more than {MEMORY_LIMIT_MIB} MiB.")


if __name__ == "__main__":
    main()
