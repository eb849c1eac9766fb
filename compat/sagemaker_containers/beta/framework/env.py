"""Where things are under /opt/ml, and what the machine has."""

from sagedock_contract.paths import Layout
from sagedock_contract.runtime.gpus import count as num_gpus
from sagedock_contract.runtime.limits import cpu_count as num_cpus

__all__ = [
    "base_dir",
    "channel_path",
    "code_dir",
    "input_config_dir",
    "input_dir",
    "model_dir",
    "num_cpus",
    "num_gpus",
    "output_data_dir",
    "output_dir",
]

_layout = Layout.from_environment()
base_dir, code_dir, model_dir = map(str, (_layout.base, _layout.code, _layout.model))
input_dir, input_config_dir = str(_layout.input), str(_layout.config)
output_dir, output_data_dir = str(_layout.output), str(_layout.output_data)


def channel_path(channel: str) -> str:
    return str(_layout.data / channel)
