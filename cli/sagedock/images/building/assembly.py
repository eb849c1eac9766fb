"""Makes what the Dockerfile makes, without a builder's passes over the heavy layer.

A builder writes the Python prefix through the storage driver, copies it to another stage, and
compares all of it again after every later step. Here the Dockerfile's light stages are built by
themselves, its scripts fill volumes, and the results are loaded as layers:

    Debian | Python | what a row adds to its base | the role's further Debian packages | our code

Each image is labelled with keys for its lower layers, so any earlier one serves as the cache.
"""

import hashlib
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagedock.events import ThreadPool, say
from sagedock.images import context
from sagedock.images.building import dockerfile, layers
from sagedock.images.building.builder import docker_build
from sagedock.images.building.layers import Layer
from sagedock.images.building.log import MIRROR_SETTINGS, BuildLog, container
from sagedock.images.catalogue import COMMANDS, PORT, Image
from sagedock.images.engine import WITHOUT_GPUS, docker, inspect_image, run_docker
from sagedock.storage.cache import locked
from sagedock_contract.requirement_files import fingerprint
from sagedock_contract.rows import Row

_PYTHON_KEY, _ROLE_KEY = "sagedock.layers.python", "sagedock.layers.role"
_BASE_KEY = "sagedock.layers.base"
_STAGES, _STAGE_KEY = "sagedock/stage", "sagedock.layers.stage"
_TAR = "tar --create --sort=name --numeric-owner --owner=0 --group=0 --directory=/"
# The scripts print to standard error, since standard output carries the layer.
_FILL_PREFIX = (
    "/build/stages/fill-prefix {} {} >&2; echo '==> Packing the layer' >&2; " + f"{_TAR} opt/python"
)
# In a layer, an empty file named .wh.NAME deletes NAME.
_EXTEND_PREFIX = (
    "/build/stages/extend-prefix {} {} >&2; cd /addition; "
    'while read -r path; do folder=.$(dirname "$path"); mkdir -p "$folder"; '
    'touch "$folder/.wh.$(basename "$path")"; done <removed; '
    f"{_TAR} --directory=/addition opt/python"
)
_FINISH_CODE = (
    "/opt/sagedock/docker/stages/finish-code >&2; ldconfig; "
    f"{_TAR} --mtime=@946684800 etc/ld.so.cache opt/sagedock"
)


@dataclass(frozen=True)
class Assembly:
    image: Image
    arguments: dict[str, str]
    """The Dockerfile's."""
    labels: dict[str, str]
    folder: Path
    log: BuildLog

    def run(self) -> None:
        with ExitStack() as cleanup:
            with ThreadPool() as threads:
                try:
                    lower, system, keys = self._lower_layers(threads, cleanup)
                except BaseException:
                    self.log.cancel()
                    raise
            without_code = self._load_for_now(lower, system, cleanup)
            say("  Adding sagedock's code")
            code = context.stage(context.code_files(self.image.row), self.folder / "code")
            last = self._run_script(without_code, _FINISH_CODE, code, "/opt/sagedock")
            settings = self._settings(system["Config"], keys)
            whole = layers.load([*_loaded(lower), last], settings, system["Created"])
            docker("tag", whole, self.image.name)

    def _load_for_now(self, lower: list[Layer], system: dict[str, Any], cleanup: ExitStack) -> str:
        """An image of these layers, in which to run a script."""
        if any(layer.tar for layer in lower):
            say("  Loading the layers")
        # The folder makes its ID ours alone, so that no other build removes it.
        settings = self._settings(system["Config"], {}) | {"Cmd": [self.folder.name]}
        image = layers.load(lower, settings, system["Created"])
        cleanup.callback(run_docker, "image", "rm", image)
        return image

    def _lower_layers(
        self, threads: ThreadPool, cleanup: ExitStack
    ) -> tuple[list[Layer], dict[str, Any], dict[str, str]]:
        """Every layer but our code's, the Debian image they start from, and their cache keys."""
        image, row = self.image, self.image.row
        first = row.base or row
        first_key, python_key = _python_key(first), _python_key(row)
        # These have the first Python layer, whether or not they add to it.
        holders = _labelled(_PYTHON_KEY, first_key) + _labelled(_BASE_KEY, first_key)
        # Debian's packages and Python's are installed side by side.
        filling = None if holders else threads.submit(self._fill_prefix, first)
        role = None
        # Another build, on another base, could move the tag between these two.
        with locked("stages", "Waiting for another build"):
            system = self._stage(self.arguments["BASE_IMAGE"], "base", "system")
            if image.job == "training" or "COMPILER" in self.arguments:
                role = self._stage(f"{_STAGES}:system", f"{image.job}-system")
        lower = layers.layers_of(system)
        # The engine has an earlier image's layer only above the same layers.
        holders = [each for each in holders if layers.layers_of(each)[: len(lower)] == lower]
        if not (holders or filling):
            filling = threads.submit(self._fill_prefix, first)

        keys = {
            _PYTHON_KEY: python_key,
            _ROLE_KEY: layers.layers_of(role)[-1].digest if role else "",
            **({_BASE_KEY: first_key} if row.base else {}),
        }
        earlier = [each for each in holders if _label(each, _PYTHON_KEY) == python_key]
        count = len(lower) + len(row.frameworks)
        for each in earlier:
            if _label(each, _ROLE_KEY) == keys[_ROLE_KEY]:
                return layers.layers_of(each)[: count + bool(role)], system, keys
        own = [layers.export_last(role["Id"], self.folder)] if role else []
        if earlier:
            return [*layers.layers_of(earlier[0])[:count], *own], system, keys
        lower.append(filling.result() if filling else layers.layers_of(holders[0])[len(lower)])
        if row.base:
            added = self._extend_prefix(self._load_for_now(lower, system, cleanup))
            lower = [*_loaded(lower), added]
        return [*lower, *own], system, keys

    def _fill_prefix(self, row: Row) -> Layer:
        tools = self._stage(self.arguments["BASE_IMAGE"], "base", "tools")["Id"]
        # One volume, so that packages are linked into place and not copied.
        options = ["--mount=type=volume,target=/opt", "--env=TMPDIR=/opt"]
        return self._run_recipe(tools, _FILL_PREFIX, row, *options)

    def _extend_prefix(self, base: str) -> Layer:
        volume = "--mount=type=volume,target=/addition"
        return self._run_recipe(base, _EXTEND_PREFIX, self.image.row, volume)

    def _run_recipe(self, image: str, script: str, row: Row, *options: str) -> Layer:
        files = context.builder_files(row)
        recipe = context.stage(files, self.folder / row.framework, with_certificates=True)
        options += tuple(f"--env={name}" for name in MIRROR_SETTINGS)
        script = script.format(row.framework, row.tag)
        return self._run_script(image, script, recipe / "docker", "/build", *options)

    def _stage(self, parent: str, *names: str) -> dict[str, Any]:
        """The steps of these stages of the Dockerfile, built directly above another image."""
        texts = dockerfile.split_stages(dockerfile.render(self.image.framework))
        lines = (line for name in names for line in texts[name].splitlines(True)[1:])
        steps = "".join(line for line in lines if not line.startswith("#"))
        wanted = {key: value for key, value in self.arguments.items() if f"ARG {key}" in steps}
        script = context.context_root() / "docker/stages/apt-install"
        key = _key([(inspect_image(parent) or {})["Id"], steps, wanted, fingerprint(script)])
        tag = f"{_STAGES}:{names[-1]}"
        if not (found := inspect_image(tag)) or _label(found, _STAGE_KEY) != key:
            say(f"  Installing Debian's packages ({names[-1]})")
            text = f"FROM {parent}\n{steps}LABEL {_STAGE_KEY}={key}\n"
            folder = context.stage([script], self.folder / names[-1])
            found = inspect_image(docker_build(text, folder, wanted, self.log, f"--tag={tag}"))
        assert found, "it has just been built"
        return found

    def _run_script(
        self, image: str, script: str, inputs: Path, place: str, *options: str
    ) -> Layer:
        tar = inputs.with_suffix(".tar")
        options += ("--entrypoint=sh", WITHOUT_GPUS)
        with container(image, ["-ec", script], options) as name, tar.open("wb") as output:
            docker("cp", inputs, f"{name}:{place}")
            self.log.run(["docker", "start", "--attach", name], output=output)
        return Layer.of(tar)

    def _settings(self, base: dict[str, Any], keys: dict[str, str]) -> dict[str, Any]:
        variables = dict(entry.split("=", 1) for entry in base.get("Env") or [])
        variables["PATH"] = f"{dockerfile.PYTHON_PATH}:{variables['PATH']}"
        inherited = ("User", "WorkingDir", "Entrypoint", "Volumes", "StopSignal", "Shell")
        return {name: base[name] for name in inherited if base.get(name)} | {
            "Env": [
                f"{key}={value}" for key, value in (variables | self.image.environment).items()
            ],
            "Cmd": [COMMANDS[self.image.job]],
            "ExposedPorts": (base.get("ExposedPorts") or {}) | {f"{PORT}/tcp": {}},
            "Labels": (base.get("Labels") or {}) | self.image.labels | self.labels | keys,
        }


def _loaded(lower: list[Layer]) -> list[Layer]:
    return [Layer(layer.digest) for layer in lower]


def _python_key(row: Row) -> str:
    return _key([row.framework, row.tag, *map(fingerprint, context.builder_files(row))])


def _key(inputs: list[Any]) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]


def _label(image: dict[str, Any], name: str) -> str | None:
    labels: dict[str, str] = image["Config"]["Labels"] or {}
    return labels.get(name)


def _labelled(name: str, value: str) -> list[dict[str, Any]]:
    ids = docker("images", "--quiet", f"--filter=label={name}={value}").split()
    return list(filter(None, map(inspect_image, dict.fromkeys(ids))))
