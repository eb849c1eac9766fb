"""What a second `train` and a reload cost beyond the user's own code, with transformers.

python -m benchmarks.daily_loop [--rounds N]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import sagedock
from benchmarks.serving import machine
from sagedock.images.certificates import CERTIFICATE_SETTINGS, host_certificates
from sagedock_contract import archives

EXAMPLE = Path(__file__).parents[1] / "examples/text-classifier"
IMAGE = "sagedock/huggingface-training:cpu"
SAGEDOCK = [sys.executable, "-m", "sagedock"]
HUB_OPTIONS = [f"--env={name}" for name in os.environ if name.startswith("HF_HUB_")]
TRAIN_TARGET, RELOAD_TARGET = 3, 1
CORES = sorted(os.sched_getaffinity(0))
# Prints two times, since a reload keeps torch imported and a plain start does not.
LOAD = """
import time
started = time.perf_counter()
import torch
imported = time.perf_counter()
import inference, transformers
transformers.pipeline("text-classification", "/work/model")
print(time.perf_counter() - started, time.perf_counter() - imported)
"""
Rounds = dict[str, list[float]]


def run(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}")
    return done.stdout


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_image(project: Path, *arguments: str) -> str:
    """Python alone, with a download cache of its own."""
    options = [f"--volume={project}:/work", "--workdir=/work/src", "--env=HF_HOME=/work/hub"]
    options += [f"--user={os.getuid()}", "--env=USER=user", "--env=PYTHONDONTWRITEBYTECODE=1"]
    if certificates := host_certificates():
        options.append(f"--volume={certificates}:/certificates.pem:ro")
        options += [f"--env={name}=/certificates.pem" for name in CERTIFICATE_SETTINGS]
    command = ["docker", "run", "--rm", *options, *HUB_OPTIONS, IMAGE, "python", *arguments]
    return run(*command, cwd=project)


def time_training(project: Path, rounds: int) -> Rounds:
    def alone() -> None:
        folders = ["--train=/work/data", "--model-dir=/work/alone"]
        in_image(project, "train.py", "--epochs=1", *folders)

    def as_job(name: str) -> None:
        options = [f"--name={name}", "--channel=train=data", "--hyperparameter=epochs=1"]
        run(*SAGEDOCK, "train", "src", "--framework=huggingface", *options, cwd=project)

    alone()
    as_job("first")
    times: Rounds = {"alone": [], "ours": []}
    for _ in range(rounds):
        times["alone"].append(seconds(alone))
        times["ours"].append(seconds(lambda: as_job(f"round-{len(times['ours'])}")))
    return times


def time_reloading(project: Path, rounds: int) -> Rounds:
    job, handler = project / "sagedock-jobs/first", project / "src/inference.py"
    archives.unpack(job / "model.tar.gz", project / "model")
    original = handler.read_text()
    times: Rounds = {"alone": [], "after torch": [], "ours": []}

    def edit_and_ask() -> None:
        mark = f"edit {len(times['ours'])}"
        handler.write_text(f"{original}\ndef output_fn(answers, accept):\n    return {mark!r}\n")
        answer = endpoint.invoke('{"inputs": "Hello"}', content_type="application/json")
        if answer.body != mark.encode():
            sys.exit(f"The edit was not served: {answer.body!r}")

    with sagedock.Endpoint(job, code=handler.parent, reload=True, port=0) as endpoint:
        for _ in range(rounds):
            machine.await_quiet(CORES)
            whole, after_torch = map(float, in_image(project, "-c", LOAD).split()[-2:])
            times["alone"].append(whole)
            times["after torch"].append(after_torch)
            times["ours"].append(seconds(edit_and_ask))
    return times


def row(name: str, ours: list[float], alone: list[float], target: float | None) -> str:
    extra = statistics.median(a - b for a, b in zip(ours, alone, strict=True))
    cells = [f"{statistics.median(t):.1f} ({min(t):.1f} to {max(t):.1f})" for t in (ours, alone)]
    verdict = "" if target is None else f"{target}{', **missed**' if extra > target else ''}"
    return f"| {name} | {' | '.join(cells)} | {extra:+.1f} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch)
        for name in ("src", "data"):
            shutil.copytree(EXAMPLE / name, project / name)
        run(*SAGEDOCK, "build", "huggingface", cwd=project)
        machine.await_quiet(CORES)
        training = time_training(project, rounds)
        reloading = time_reloading(project, rounds)
    print(f"Rounds: {rounds}, on {machine.describe(CORES)}\n")
    print("| Step | sagedock, s | The code alone, s | Difference, s | Target, at most |")
    print("|---|---|---|---|---|")
    print(row("A second `train`", training["ours"], training["alone"], TRAIN_TARGET))
    print(row("A reload", reloading["ours"], reloading["alone"], RELOAD_TARGET))
    name = "A reload, against code that has torch imported"
    print(row(name, reloading["ours"], reloading["after torch"], RELOAD_TARGET))


if __name__ == "__main__":
    main()
