"""The `torch_distributed` distribution."""

from functools import partial

from sagedock_training.launchers.plan import HostGroup, Plan
from sagedock_training.programs import shim
from sagedock_training.supervision.supervisor import Role


def torch_distributed(group: HostGroup) -> Plan:
    processes = group.processes_per_host()
    environment = group.sharing_cores(processes)
    arguments = [
        *(group.job.python, "-I", "-m", "torch.distributed.run"),
        f"--nnodes={len(group.hosts)}",
        f"--node-rank={group.index}",
        f"--nproc-per-node={processes}",
        f"--master-addr={environment['MASTER_ADDR']}",
        f"--master-port={environment['MASTER_PORT']}",
        f"--log-dir={group.job.scratch / 'torchrun'}",
        *("--no-python", *shim.COMMAND),
    ]
    return Plan(
        f"as {processes * len(group.hosts)} ranks under torchrun",
        [group.helper("torchrun", Role.ENGINE, arguments, environment)],
        rank=partial(group.rank, group.job.script()),
    )
