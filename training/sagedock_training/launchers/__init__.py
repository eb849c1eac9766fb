"""Chooses how to run the script. A launcher only turns a job into commands."""

from collections.abc import Callable

from sagedock_contract.errors import UserError
from sagedock_contract.settings import read_int
from sagedock_training.cluster import network
from sagedock_training.launchers import mpi, tensorflow, torchrun
from sagedock_training.launchers.plan import HostGroup, Plan
from sagedock_training.preparation.job import PreparedJob
from sagedock_training.supervision.supervisor import Role

Launcher = Callable[[HostGroup], Plan]

# Where a job turns on several, the first wins, as it does in AWS's toolkits.
_LAUNCHERS: dict[str, Launcher] = {
    "sagemaker_parameter_server_enabled": tensorflow.parameter_server,
    "sagemaker_mpi_enabled": mpi.plain,
    "sagemaker_pytorch_ddp_enabled": mpi.data_parallel,
    "sagemaker_torch_distributed_enabled": torchrun.torch_distributed,
    "sagemaker_distributed_dataparallel_enabled": mpi.data_parallel,
    "sagemaker_multi_worker_mirrored_strategy_enabled": tensorflow.multi_worker_mirrored,
    "sagemaker_use_mpi": mpi.chainer,
}


def plan_launch(job: PreparedJob, local_address: str) -> Plan:
    launcher, group = _form_group(job, local_address)
    return launcher(group)


def script_environment(job: PreparedJob) -> dict[str, str]:
    """The script's environment, without the variables that torchrun or mpirun gives each rank."""
    launcher, group = _form_group(job, local_address="")
    scripts = [command for command in launcher(group).commands if command.role == Role.SCRIPT]
    return scripts[0].environment if scripts else group.environment


def _form_group(job: PreparedJob, local_address: str) -> tuple[Launcher, HostGroup]:
    resources = job.config.resources
    hosts = _distribution_hosts(job)
    launcher = _choose(job, hosts)
    if launcher is _once_per_host or resources.current_host not in hosts:
        launcher, hosts = _once_per_host, list(resources.hosts)
    interface = network.choose_interface(resources.interface, local_address)
    defaults = {
        # A host that is alone needs no name service, and often has none.
        "MASTER_ADDR": hosts[0] if len(resources.hosts) > 1 else "127.0.0.1",
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": interface,
        "NCCL_IB_DISABLE": "1",
        "NCCL_DEBUG": "WARN",
    }
    port = {"MASTER_PORT": str(read_int("MASTER_PORT", 7777, minimum=1, maximum=65535))}
    return launcher, HostGroup(job, hosts, interface, defaults | job.environment | port)


def _choose(job: PreparedJob, hosts: list[str]) -> Launcher:
    switches = dict(job.toolkit.additional_framework_parameters)
    if len(hosts) == 1:
        switches["sagemaker_parameter_server_enabled"] = False
    if job.framework == "chainer" and len(job.config.resources.hosts) > 1:
        switches.setdefault("sagemaker_use_mpi", True)
    return next((_LAUNCHERS[name] for name in _LAUNCHERS if switches.get(name)), _once_per_host)


def _distribution_hosts(job: PreparedJob) -> list[str]:
    resources = job.config.resources
    groups = job.toolkit.instance_groups_dict
    setting = "sagemaker_distribution_instance_groups"
    chosen = job.toolkit.additional_framework_parameters.get(setting)
    if chosen and groups and any(str(name) not in groups for name in chosen):
        raise UserError(f"{setting} is {chosen}. Choose among the groups {', '.join(groups)}.")
    # The toolkit's list begins with `master_hostname`, which scripts expect to hold rank 0.
    return list(job.toolkit.distribution_hosts or resources.hosts)


def _once_per_host(group: HostGroup) -> Plan:
    description = "once on each host" if len(group.hosts) > 1 else ""
    return Plan(description, [group.script_per_host({})])
