"""What tests know of each framework, from tests/frameworks/<name>.toml.

`two-plus-three` is an expression that the framework computes. Each table is optional, and brings
the tests that need it:

[classifier]  The bundled program. With that many `images`, its `settings` clear 85% by about two
              points. `across-hosts` chooses a launcher.
[sdk]         SDK v2's `estimator` and its `arguments`, for tests/sdk/scripts/<name>.
[gpu]         The `device-names` of a first GPU and of the CPU, the `modules` that each needs,
              and a program to `count` GPUs. In `arithmetic`, `ones` makes that many on the worker's
              device, `total` adds up those at some indexes, and `place` names the device.
"""

import tomllib

from sagedock.images.catalogue import frameworks
from support.containers import CHECKOUT

FRAMEWORKS = {
    name: tomllib.loads((CHECKOUT / f"tests/frameworks/{name}.toml").read_text())
    for name in frameworks()
}


def having(table):
    return [name for name, data in FRAMEWORKS.items() if table in data]
