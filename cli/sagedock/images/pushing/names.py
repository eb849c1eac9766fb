"""The grammar of registries' addresses and of tags."""

import re

from sagedock.wording import option
from sagedock_contract.errors import UserError

_HOST = re.compile(r"([a-z0-9]([a-z0-9.-]*[a-z0-9])?|\[[0-9a-f:]+\])(:[0-9]{1,5})?")
_COMPONENT = re.compile(r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
LONGEST_ADDRESS = 255


def split_host(name: str) -> tuple[str, str]:
    """A repository's host, which is empty for Docker Hub, and the rest."""
    first, slash, rest = name.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    return (first, rest) if is_host else ("", name)


def parse_registry(address: str) -> tuple[str, str]:
    """The host and the namespace, which may be empty, in HOST[:PORT][/NAMESPACE]."""
    if "@" in address:  # not repeated, since it may hold a password
        raise UserError(
            "A registry's address takes no user. "
            f"Give {option('username')} and {option('password')}."
        )
    if len(address) > LONGEST_ADDRESS:
        raise UserError(f"A registry's address has at most {LONGEST_ADDRESS} characters.")
    # Docker would take a first word that is no host for a user of Docker Hub, and push there.
    host, namespace = split_host(re.sub("^https?://", "", address.strip().lower()) + "/")
    components = namespace.rstrip("/").split("/") if namespace.strip("/") else []
    if not _HOST.fullmatch(host) or not all(map(_COMPONENT.fullmatch, components)):
        raise UserError(
            f"{address!r} is not a registry. Give a host with a dot or a port, and then a "
            "namespace if you want one: registry.example.com/team, localhost:5000"
        )
    return host, "/".join(components)


def check_name(name: str) -> None:
    """A whole name: [HOST/]REPOSITORY[:TAG]."""
    repository, colon, tag = split_host(name)[1].partition(":")
    if not all(map(_COMPONENT.fullmatch, repository.split("/"))):
        raise UserError(f"{name!r} cannot name an image. Use a name such as team/trainer:3.")
    if colon:
        check_tag(tag)


def check_tag(tag: str) -> None:
    if not _TAG.fullmatch(tag):
        raise UserError(
            f"{tag!r} cannot be a tag. Use at most 128 letters, digits and _ . - "
            "and begin with neither a dot nor a dash."
        )
