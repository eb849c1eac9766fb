"""The rows of docker/matrix.toml. Each is one version of a framework for one kind of device."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

# A row does not get these from the row that it extends.
_OWN = ("serves", "mebibytes", "budget")
_MERGED = ("conda", "pypi", "pins", "overrides", "environment")


@dataclass(frozen=True)
class Row:
    framework: str
    tag: str
    """Its images' tag: the device, with the version before it unless the row is current."""
    facts: Mapping[str, Any] = field(compare=False, repr=False)
    """What the matrix says of it, with all that it inherits."""
    base: "Row | None" = field(default=None, compare=False, repr=False)
    """The row of another framework that it extends. It holds all that that one does."""

    @property
    def frameworks(self) -> list[str]:
        """Those whose code it runs: its own, and the one that it extends."""
        return [self.framework, *(self.base.frameworks if self.base else ())]

    @property
    def version(self) -> str:
        return str(self.facts["version"])

    @property
    def device(self) -> str:
        return self.tag.removeprefix(f"{self.version}-")

    @property
    def is_current(self) -> bool:
        return self.tag == self.device

    @property
    def python(self) -> str:
        return str(self.facts["python"])

    @property
    def lacks(self) -> list[str]:
        """What the row's libraries are too old for."""
        return list(self.facts.get("lacks", ()))

    @property
    def serves(self) -> dict[str, list[str]]:
        """AWS's tags that it stands in for, by the library whose version they spell."""
        return dict(self.facts.get("serves", {}))

    @property
    def libraries(self) -> list[str]:
        """Those whose versions AWS's tags spell."""
        own = dict.fromkeys(self.facts["aws-repositories"].values())
        return [*own, *(self.base.libraries if self.base else ())]

    @property
    def modules(self) -> list[str]:
        """The modules of its framework, and of the one that it extends."""
        return [*self.facts["modules"], *(self.base.modules if self.base else ())]

    @property
    def requirements(self) -> list[str]:
        """What it asks of conda-forge and PyPI, and the versions that it holds them to."""
        return [line for key in ("pins", "conda", "pypi") for line in self.facts[key]]

    def pin(self, package: str) -> str | None:
        """The version that the matrix fixes for a package or its CPU build, such as 1.7.4."""
        pattern = rf"(?:py)?{re.escape(package)}(?:-cpu)?(?:\[.*\])? ==(\d+(?:\.\d+)*)"
        return next((m[1] for line in self.requirements if (m := re.match(pattern, line))), None)


def read_rows(matrix: Mapping[str, Any]) -> list[Row]:
    sections = matrix["frameworks"].items()
    return [_row(matrix, framework, tag) for framework, each in sections for tag in each["rows"]]


def version_key(version: str) -> tuple[int, ...]:
    """The numbers that a version or a tag begins with: (1, 7, 1) for 1.7-1-cpu-py3."""
    numbers = re.match(r"\d{1,9}(?:[.-]\d{1,9}\b)*|", version)
    return tuple(map(int, re.findall(r"\d+", numbers[0] if numbers else "")))


def package_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def _row(matrix: Mapping[str, Any], framework: str, tag: str) -> Row:
    base = None
    if parent := _parent(matrix, framework, tag):
        extended = _row(matrix, *parent)
        base = extended.base if extended.framework == framework else extended
    return Row(framework, tag, _merged(_sections(matrix, framework, tag)), base)


def _parent(matrix: Mapping[str, Any], framework: str, tag: str) -> tuple[str, str] | None:
    """The framework and tag of the row that this one extends."""
    other, _, name = matrix["frameworks"][framework]["rows"][tag].get("extends", "").rpartition(":")
    return (other or framework, name) if name else None


def _sections(matrix: Mapping[str, Any], framework: str, tag: str) -> Iterator[dict[str, Any]]:
    """The tables that describe a row. Later ones win."""
    section = matrix["frameworks"][framework]
    row, parent = section["rows"][tag], _parent(matrix, framework, tag)
    for inherited in _sections(matrix, *parent) if parent else [matrix["common"]]:
        yield {key: value for key, value in inherited.items() if key not in _OWN}
    if not parent or parent[0] != framework:
        yield {key: value for key, value in section.items() if key != "rows"}
    yield matrix["pythons"].get(row.get("python"), {})
    yield matrix["years"].get(row.get("year"), {})
    yield matrix["gpu"] if "cuda" in row else {}
    yield row


def _merged(sections: Iterator[dict[str, Any]]) -> dict[str, Any]:
    """A requirement or a variable replaces an earlier one of its name, and `without` drops it."""
    facts: dict[str, Any] = {key: {} for key in _MERGED}
    for section in sections:
        for key in _MERGED:
            own = section.get(key, {})
            gone = {*section.get("without", ()), *map(package_of, own)}
            kept = {line: to for line, to in facts[key].items() if package_of(line) not in gone}
            facts[key] = kept | (own if isinstance(own, dict) else dict.fromkeys(own))
        facts |= {key: value for key, value in section.items() if key not in _MERGED}
    return facts
