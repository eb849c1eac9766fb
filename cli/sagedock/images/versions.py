"""Chooses the row that stands in for a version of a framework, as AWS's tags spell it."""

import re
from dataclasses import dataclass

from sagedock.images.catalogue import Image, read_matrix, rows
from sagedock.wording import option
from sagedock_contract.aws_images import VARIABLE, AwsImage
from sagedock_contract.errors import UserError
from sagedock_contract.rows import Row, version_key


@dataclass(frozen=True)
class StandIn:
    """One of our images, in the place of one of AWS's."""

    image: Image
    asked: AwsImage

    def __str__(self) -> str:
        row = self.image.row
        held = (f"{name} {self.image.locked_version(name)}" for name in row.libraries)
        versions = ", ".join([*held, f"Python {row.python}"])
        return f"{self.image.name} ({versions}) stands in for {self.asked}"

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make the image behave as the tag does."""
        found = {VARIABLE: str(self.asked)}
        for first, variables in self.image.row.facts.get("environment-from-tag", {}).items():
            found |= variables if version_key(self.asked.tag) >= version_key(first) else {}
        return found


def choose_image(framework: str, job: str, device: str, version: str | None) -> Image:
    """The image for a command's options. With no version it is the current one."""
    if version is None:
        return Image(framework, job, device)
    return stand_in(framework, job, device, version).image


def stand_in(framework: str, job: str, device: str, version: str) -> StandIn:
    current = Image(framework, job, device)
    if not isinstance(version, str):
        raise UserError(f"Give {option('framework_version')} as text, since 2.10 is not 2.1.")
    asked = _parse(framework, version)
    if (row := nearest_row(framework, asked)).is_current:
        return StandIn(current, asked)
    require_device(row, device)
    return StandIn(Image.of(row, job), asked)


def require_device(row: Row, device: str) -> None:
    if row.device != device:
        current = Image(row.framework, "inference", device).row
        raise UserError(
            f"{row.facts['title']} {row.version} has no {device} image. Run it on the CPU, or move "
            f"to a newer version with {option('framework_version', current.version)}."
        )


def nearest_row(framework: str, asked: AwsImage) -> Row:
    """The oldest row that serves this tag or a newer one, or else a current row."""
    current, *_ = known = rows(framework)
    repositories = current.facts["aws-repositories"]
    library = repositories.get(asked.repository) or next(iter(repositories.values()))
    # The repository `xgboost` is older than any version, whatever its tag.
    wanted = (0,) if asked.repository == "xgboost" else _numbers(asked.tag, library)[:2]
    able = [
        row
        for row in known
        if any(() < wanted <= version_key(tag)[:2] for tag in row.serves.get(library, ()))
    ]
    return min(able, key=lambda row: version_key(row.version), default=current)


def refusal(repository: str) -> str | None:
    """Why no row stands in for this repository of AWS's, if it is like one that has a row."""
    for pattern, reason in read_matrix()["refused-repositories"].items():
        if re.fullmatch(pattern, repository):
            return f"No image of sagedock's stands in for {repository}. {reason}"
    return None


def _numbers(tag: str, library: str) -> tuple[int, ...]:
    """A library's version in a tag. It comes first, unless named as in 2.1.0-transformers4.37.0."""
    return version_key(tag.rpartition(f"-{library}")[2])


def _parse(framework: str, version: str) -> AwsImage:
    """REPOSITORY:TAG, or a tag alone. If two repositories have the tag, neither is named."""
    known = rows(framework)
    repositories: dict[str, str] = known[0].facts["aws-repositories"]
    # Each library's first repository is the one whose tags are its versions.
    first = {library: name for name, library in reversed(repositories.items())}
    repository, _, tag = version.strip().lower().rpartition(":")
    if reason := refusal(repository):
        raise UserError(reason)
    numbers = _numbers(tag, next(iter(repositories.values())))
    if repository == "xgboost" and tag in ("1", "latest"):
        return AwsImage(repository, tag)
    if len(numbers) > 1 and repository in (*repositories, *first):
        return AwsImage(first.get(repository, repository), tag)
    if len(numbers) > 1 and not repository:
        is_known = numbers[:2] <= max(version_key(row.version) for row in known)
        # Only the tabular images' tags have a number after a hyphen.
        is_plain = len(first) == 1 and not re.match(r"[\d.]+-\d", tag)
        if tag in (row.version for row in known) or (is_plain and is_known):
            return AwsImage(next(iter(repositories)), tag)
        if len(first) > 1:
            return AwsImage(_repository_with(tag, first, known), tag)
    raise UserError(f"No {framework} image serves version {version!r}. {_choices(known)}")


def _repository_with(tag: str, by_library: dict[str, str], known: list[Row]) -> str:
    """The one repository that has this tag or version, or nothing if several do."""
    owners = {
        repository
        for library, repository in by_library.items()
        for row in known
        for each in (*row.serves.get(library, ()), row.pin(library))
        # It may have a suffix, such as -cpu-py3.
        if each and f"{tag}-".startswith(f"{each}-")
    }
    if not owners:
        named = " or ".join(f"{library}:{tag}" for library in sorted(by_library))
        raise UserError(f"{tag!r} is not one of AWS's tags. Give {named}. {_choices(known)}")
    return owners.pop() if len(owners) == 1 else ""


def _choices(known: list[Row]) -> str:
    tags = {tag for row in known for each in row.serves.values() for tag in each}
    ordered = sorted(tags | {row.version for row in known}, key=version_key)
    return (
        f"The usual ones are {', '.join(ordered)}. Others may need another {option('framework')}."
    )
