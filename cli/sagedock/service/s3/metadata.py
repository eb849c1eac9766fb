"""What is stored beside an object's body. It is kept as the headers that a request gives it in."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import parse_qsl, urlencode

from sagedock.service.protocol import rules
from sagedock.service.s3 import chunked

TAGS = "x-amz-tagging"
_USERS = "x-amz-meta-"
_SERVED = re.compile(
    rf"content-(type|encoding|language|disposition)|cache-control|expires|{_USERS}.*"
)


def served(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that every download repeats."""
    return {name: value for name, value in headers.items() if _SERVED.fullmatch(name)}


def given(headers: Mapping[str, str]) -> dict[str, str]:
    """What a request asks to have stored, apart from tags."""
    users = [n.removeprefix(_USERS) + value for n, value in headers.items() if n.startswith(_USERS)]
    rules.check("s3 metadata", {"bytes": len("".join(users).encode(errors="replace"))})
    return served(chunked.without_encoding(headers))


def tags_in(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return parse_qsl(headers.get(TAGS, ""), keep_blank_values=True)


def with_tags(headers: Mapping[str, str], tags: Sequence[tuple[str, str]]) -> dict[str, str]:
    facts = {"tags": [{"key": key, "value": value} for key, value in tags], "keys": len(dict(tags))}
    rules.check("s3 tags", facts)
    others = {name: value for name, value in headers.items() if name != TAGS}
    return others | ({TAGS: urlencode(tags, errors="replace")} if tags else {})
