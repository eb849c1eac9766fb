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
    def requirements(self) -> list[str]:
        """What it asks of conda-forge and PyPI, and the versions that it holds them to."""
        return [line for key in ("pins", "conda", "pypi") for line in self.facts[key]]

    def pin(self, package: str) -> str | None:
        """The version that the matrix fixes for a package or its CPU build, such as 1.7.4."""
        pattern = rf"(?:py)?{re.escape(package)}(?:-cpu)?(?:\[.*\])? ==(\d+(?:\.\d+)*)"
        return next((m[1] for line in self.requirements if (m := re.match(pattern, line))), None)


def read_rows(matrix: Mapping[str, Any]) -> list[Row]:
    return [
        Row(framework, tag, _merged(_sections(matrix, section, row)))
        for framework, section in matrix["frameworks"].items()
        for tag, row in section["rows"].items()
    ]


def version_key(version: str) -> tuple[int, ...]:
    """The numbers that a version or a tag begins with: (1, 7, 1) for 1.7-1-cpu-py3."""
    numbers = re.match(r"\d{1,9}(?:[.-]\d{1,9}\b)*|", version)
    return tuple(map(int, re.findall(r"\d+", numbers[0] if numbers else "")))


def package_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def _sections(
    matrix: Mapping[str, Any], framework: dict[str, Any], row: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """The tables that describe a row. Later ones win."""
    if "extends" in row:
        for inherited in _sections(matrix, framework, framework["rows"][row["extends"]]):
            yield {key: value for key, value in inherited.items() if key not in _OWN}
    else:
        yield matrix["common"]
        yield {key: value for key, value in framework.items() if key != "rows"}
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
