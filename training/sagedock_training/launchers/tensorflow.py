"""The distributions that TensorFlow forms by itself from TF_CONFIG."""

import json

from sagedock_training.launchers.plan import HostGroup, Plan
from sagedock_training.supervision.supervisor import Role

_WORKER_PORT = 2222
_SERVER_PORT = 2223
_MIRRORED_PORT = 8890

_RUN_PARAMETER_SERVER = """
import json, os, tensorflow as tf
config = json.loads(os.environ["TF_CONFIG"])
tf.distribute.Server(config["cluster"], "ps", config["task"]["index"], "grpc").join()
"""


def multi_worker_mirrored(group: HostGroup) -> Plan:
    cluster = {"worker": _addresses(group.hosts, _MIRRORED_PORT)}
    script = group.script_per_host(_tf_config(cluster, "worker", group.index))
    return Plan(f"as worker {group.index} of {len(group.hosts)} in TF_CONFIG", [script])


def parameter_server(group: HostGroup) -> Plan:
    cluster = {
        "master": _addresses(group.hosts[:1], _WORKER_PORT),
        "worker": _addresses(group.hosts[1:], _WORKER_PORT),
        "ps": _addresses(group.hosts, _SERVER_PORT),
    }
    task, index = ("worker", group.index - 1) if group.index else ("master", 0)
    server = group.helper(
        "the parameter server",
        Role.SERVICE,
        [group.job.python, "-I", "-c", _RUN_PARAMETER_SERVER],
        group.environment | _tf_config(cluster, "ps", group.index) | {"CUDA_VISIBLE_DEVICES": "-1"},
    )
    script = group.script_per_host(_tf_config(cluster, task, index))
    return Plan(f"as {task} {index} in TF_CONFIG, beside a parameter server", [server, script])


def _addresses(hosts: list[str], port: int) -> list[str]:
    return [f"{host}:{port}" for host in hosts]


def _tf_config(cluster: dict[str, list[str]], task: str, index: int) -> dict[str, str]:
    config = {"cluster": cluster, "environment": "cloud", "task": {"index": index, "type": task}}
    return {"TF_CONFIG": json.dumps(config)}
