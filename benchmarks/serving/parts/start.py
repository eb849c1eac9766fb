"""From the start of `serve` to its first answer, and of `train` to the script's first line."""

import json
import re
import tempfile
from pathlib import Path

from benchmarks.serving import supplies
from benchmarks.serving.answers import read_cases
from benchmarks.serving.containers import blamed, mount
from benchmarks.serving.rig import Rig, equal_turns, turns
from benchmarks.serving.samples import Samples
from benchmarks.serving.servers import PEER_SETTINGS, PEERS, SERVERS, Server
from sagedock.images.catalogue import Image
from sagedock_contract import config
from sagedock_contract.errors import UserError
from sagedock_contract.paths import Layout

# No target depends on the peers' start, and it is slow.
PEER_ROUNDS = 2
STAMP = "import time; print('reached at', time.time())"
IMPORT_AND_LOAD = Server(
    "floor",
    ["python", "-c", f"import inference; inference.model_fn('/opt/ml/model'); {STAMP}"],
    {"PYTHONPATH": "/opt/ml/model/code"},
)
PYTORCH_MODE = {
    "SAGEMAKER_TRAINING_MODULE": "sagemaker_pytorch_container.training:main",
    # The toolkit would otherwise import the smdebug that our image happens to have.
    "USE_SMDEBUG": "0",
}
TRAINERS = {
    "sagedock": Server("sagedock", ["train"], ours=True),
    "aws-stock": Server(
        "toolkit", [f"{PEERS}/python/bin/train"], PEER_SETTINGS | PYTORCH_MODE, needs_peers=True
    ),
}
JOB = {
    config.HYPERPARAMETERS_FILE: {"sagemaker_program": '"train.py"'},
    config.INPUT_DATA_CONFIG_FILE: {},
    config.RESOURCE_CONFIG_FILE: {"current_host": "localhost", "hosts": ["localhost"]},
}


def serve(rig: Rig) -> Samples:
    folder = supplies.models("pytorch") / "small"
    case, samples = read_cases(folder)[0], Samples()

    def seconds_for(name: str) -> float:
        if name == "floor":
            model = mount(folder / "model", "/opt/ml/model")
            return _seconds_to_stamp(rig, IMPORT_AND_LOAD, "inference", [model])
        with rig.serve(name, folder / "model") as endpoint, blamed(name, endpoint.container):
            return endpoint.await_answer(case)

    seconds_for("floor")  # so that nobody is the first to read torch from the disk
    rounds = {
        name: min(rig.rounds, PEER_ROUNDS) if SERVERS[name].needs_peers else rig.rounds
        for name in rig.chosen("sagedock", "aws-stock", "mosec", "floor")
    }
    for _, name in turns(rounds):
        samples.add(name, seconds=seconds_for(name))
    return samples


def train(rig: Rig) -> Samples:
    names, samples = rig.chosen(*TRAINERS), Samples()
    with tempfile.TemporaryDirectory() as folder:
        job = Layout(Path(folder))
        job.config.mkdir(parents=True)
        job.code.mkdir()
        (job.code / "train.py").write_text(STAMP)
        for file, content in JOB.items():
            (job.config / file).write_text(json.dumps(content))
        mounts = [mount(job.config, "/opt/ml/input/config"), mount(job.code, "/opt/ml/code")]

        for name in names:  # to fill the disk cache
            _seconds_to_stamp(rig, TRAINERS[name], "training", mounts)
        for name in equal_turns(names, rig.rounds):
            samples.add(name, seconds=_seconds_to_stamp(rig, TRAINERS[name], "training", mounts))
    return samples


def _seconds_to_stamp(rig: Rig, server: Server, job: str, mounts: list[str]) -> float:
    with (
        rig.run(server, Image("pytorch", job), ["--network=none", *mounts]) as container,
        blamed(server.title, container),
    ):
        container.wait()
        if not (stamp := re.search(r"(?m)^reached at ([\d.]+)$", container.log())):
            raise UserError("It ended without running the script.")
        return float(stamp[1]) - container.started_at()
