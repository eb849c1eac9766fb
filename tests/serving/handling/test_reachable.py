import dataclasses
import functools
import types

from sagedock_serving.handling.reachable import find


class Network:
    def __init__(self, inner=None):
        self.inner = inner

    def run(self):
        return self.inner


@dataclasses.dataclass(slots=True)
class Slotted:
    network: Network


def paths(root):
    return [path for path, _ in find(root, Network)]


def test_a_match_is_not_entered():
    network = Network(Network())
    assert list(find(network, Network)) == [("model", network)]


def test_networks_are_found_in_containers_wrappers_and_callables():
    enclosed = Network()
    root = {
        "wrapper": types.SimpleNamespace(parts=(1, [Network()])),
        "slotted": Slotted(Network()),
        "method": Network().run,
        "partial": functools.partial(print, Network()),
        "closure": lambda: enclosed,
        object(): Network(),
    }
    assert paths(root) == [
        "model.values()[5]",
        "model['slotted'].network",
        "model['method'].__self__",
        "model['closure'].enclosed",
        "model['partial'].args[0]",
        "model['wrapper'].parts[1][0]",
    ]


def test_each_is_found_once_by_its_shortest_path_despite_cycles():
    network = Network()
    root = {"far": [network], "near": network}
    root["self"] = root
    assert paths(root) == ["model['near']"]


def test_modules_and_classes_are_not_entered():
    module = types.ModuleType("library")
    module.network = Network()
    assert paths([module, type("Holder", (), {"network": Network()})]) == []


def test_no_code_of_the_objects_runs():
    class Touchy(dict):
        def __getattribute__(self, name):
            raise RuntimeError(name)

    assert paths(Touchy(network=Network())) == ["model['network']"]


def test_a_large_table_hides_no_network_beside_it():
    table = {row: [[column] for column in range(30)] for row in range(5_000)}
    assert paths({"table": table, "parts": [[Network()]]}) == ["model['parts'][0][0]"]
