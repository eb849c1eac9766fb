"""The distributions that run under Open MPI."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_training.launchers.plan import HostGroup, Plan
from sagedock_training.programs import shim
from sagedock_training.supervision.supervisor import Command, Role

_TORCH_NAMES = {
    "RANK": "OMPI_COMM_WORLD_RANK",
    "WORLD_SIZE": "OMPI_COMM_WORLD_SIZE",
    "LOCAL_RANK": "OMPI_COMM_WORLD_LOCAL_RANK",
    "LOCAL_WORLD_SIZE": "OMPI_COMM_WORLD_LOCAL_SIZE",
}
_HOST_OPTIONS = {"H", "host", "hostfile", "machinefile", "novm", "nolocal"}


def plain(group: HostGroup) -> Plan:
    processes = group.processes_per_host()
    total = group.count("sagemaker_mpi_num_processes", processes * len(group.hosts))
    return _plan(group, processes, total, "sagemaker_mpi_custom_mpi_options")


def data_parallel(group: HostGroup) -> Plan:
    variables = {"SMDATAPARALLEL_USE_SINGLENODE": "1"}
    if len(group.hosts) > 1:
        variables = {
            "SMDATAPARALLEL_USE_HOMOGENEOUS": "1",
            "SMDATAPARALLEL_SERVER_ADDR": group.hosts[0],
            "SMDATAPARALLEL_SERVER_PORT": "7592",
        }
    processes = group.processes_per_host()
    return _plan(
        replace(group, environment=group.environment | variables),
        processes,
        processes * len(group.hosts),
        "sagemaker_distributed_dataparallel_custom_mpi_options",
    )


def chainer(group: HostGroup) -> Plan:
    slots = group.count("sagemaker_process_slots_per_host", group.processes_per_host())
    total = group.count("sagemaker_num_processes", slots * len(group.hosts))
    return _plan(group, slots, total, "sagemaker_additional_mpi_options")


def daemon_request(agent_arguments: list[str]) -> tuple[str, list[str]]:
    """The host and orted's arguments, out of the shell line that Open MPI meant for ssh."""
    host, *line = agent_arguments
    words = shlex.split(" ".join(line))
    start = next(n for n, word in enumerate(words) if os.path.basename(word) == "orted")
    return host, [word for word in words[start + 1 :] if word != "--daemonize"]


def _plan(group: HostGroup, slots: int, total: int, options_setting: str) -> Plan:
    options = _custom_options(group, options_setting)
    environment = _parameters(group) | group.sharing_cores(slots)

    def rank(variables: dict[str, str], folder: Path) -> Command:
        variables = variables | {ours: variables[theirs] for ours, theirs in _TORCH_NAMES.items()}
        return group.rank(
            group.job.script("-m", "sagedock_training.programs.mpi_rank"), variables, folder
        )

    def daemon(arguments: list[str]) -> Command:
        return group.helper("Open MPI's daemon", Role.ENGINE, ["orted", *arguments], environment)

    description = f"as {total} ranks under Open MPI"
    if group.index > 0:
        return Plan(description, [], rank, daemon)
    # Open MPI knows this host only by its container's name, which need not be the job's.
    hosts = ",".join(f"{host}:{slots}" for host in ["localhost", *group.hosts[1:]])
    arguments = ["mpirun", "--host", hosts, "-np", str(total), *options, *shim.COMMAND]
    return Plan(description, [group.helper("mpirun", Role.ENGINE, arguments, environment)], rank)


def _parameters(group: HostGroup) -> dict[str, str]:
    """Open MPI's parameters, as variables, so that the user's own options override them."""
    parameters = {
        "plm_rsh_agent": " ".join(shim.COMMAND),
        "plm_rsh_no_tree_spawn": "1",
        "routed": "direct",
        "if_base_do_not_resolve": "1",
        "orte_keep_fqdn_hostnames": "1",
        # The default way to compress the list of hosts garbles names such as algo-1-x7k2p.
        "regx": "naive",
        "orte_allowed_exit_without_sync": "1",
        "hwloc_base_binding_policy": "none",
        "rmaps_base_mapping_policy": "slot",
        "pml": "ob1",
        "btl": "self,vader,tcp",
        # Containers may not read each other's memory.
        "btl_vader_single_copy_mechanism": "none",
        "btl_tcp_if_include": group.interface,
        "oob_tcp_if_include": group.interface,
    }
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    return {f"OMPI_MCA_{name}": value for name, value in parameters.items()} | as_root


def _custom_options(group: HostGroup, setting: str) -> list[str]:
    try:
        words = iter(shlex.split(group.job.setting(setting)))
    except ValueError as error:
        raise UserError(f"Cannot read {setting}: {error}. Balance its quotes.") from None
    options = []
    for word in words:
        name, _, value = word.partition("=")
        if name == "--NCCL_DEBUG":  # An option of AWS's toolkit, not of mpirun.
            options += ["-x", f"NCCL_DEBUG={value or next(words, 'WARN')}"]
        elif word.startswith("-") and name.lstrip("-") in _HOST_OPTIONS:
            raise UserError(f"{setting} has {name}, but the job decides the hosts. Remove it.")
        else:
            options.append(word)
    return options
