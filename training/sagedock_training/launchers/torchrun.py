"""The `torch_distributed` distribution."""

from functools import partial

from sagedock_training.launchers.plan import HostGroup, Plan
from sagedock_training.programs import shim
from sagedock_training.supervision.supervisor import Role


def torch_distributed(group: HostGroup) -> Plan:
    processes = group.processes_per_host()
    environment = group.sharing_cores(processes)
    # Torch 1.13 knows these flags only with underscores.
    arguments = [
        *(group.job.python, "-I", "-m", "torch.distributed.run"),
        f"--nnodes={len(group.hosts)}",
        f"--node_rank={group.index}",
        f"--nproc_per_node={processes}",
        f"--master_addr={environment['MASTER_ADDR']}",
        f"--master_port={environment['MASTER_PORT']}",
        f"--log_dir={group.job.scratch / 'torchrun'}",
        *("--no_python", *shim.COMMAND),
    ]
    return Plan(
        f"as {processes * len(group.hosts)} ranks under torchrun",
        [group.helper("torchrun", Role.ENGINE, arguments, environment)],
        rank=partial(group.rank, group.job.script()),
    )
