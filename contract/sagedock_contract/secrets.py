"""Recognizes secrets by the names that they are given under."""

import re

_SECRET_WORDS = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(auth|_pwd|pass)(?![a-z])"
    r"|(api|access|private|licen[cs]e|crypt(ion|o)?|sign(ing)?|master|ssh|hmac|jwt|app)_?key|^key$"
)
# "key" and "token" also name columns, as in label_key=target, and a tokenizer's markers.
_KEY = re.compile(r"key(?![a-z])")
_COLUMN = re.compile(
    r"(^|_)(label|target|sort|id|index|input|output|feature|text|image|column|field|group|join"
    r"|partition|primary|metric|monitor|loss|split|prompt|caption|class|time|date)s?_key$"
)
_PLAIN_WORDS = re.compile(
    r"[A-Za-z][a-z]{0,14}([_./ ][a-z]{1,15}|[_ ]?[A-Z][a-z]{1,14}){0,5}(_\d{1,3})?"
)
_TOKEN = re.compile(r"token(?![a-z])")
_MARKER = re.compile(
    r"(^|_)(pad|eos|bos|unk|sep|cls|mask|start|end|stop|special|placeholder)_token$"
)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+(?:@[^/\s@,\"']+(?=@))*@")
_AFTER_SCHEME = re.compile(r"://\S+")
_PARAMETER = re.compile(r"(?<=[?&])([\w.-]{1,64})=[^&#\s\"']+")
_SIGNATURE = re.compile(r"(?i)sig(nature)?$")


def is_secret(name: str, value: str) -> bool:
    name = name.lower().replace("-", "_")
    return bool(
        _SECRET_WORDS.search(name)
        or (_KEY.search(name) and not (_COLUMN.search(name) and _PLAIN_WORDS.fullmatch(value)))
        or (_TOKEN.search(name) and not _MARKER.search(name))
    )


def without_credentials(text: str) -> str:
    """Hide the user, the password and any secret parameter of each address in it."""

    def parameter(found: re.Match[str]) -> str:
        name, _, value = found[0].partition("=")
        return f"{name}=****" if is_secret(name, value) or _SIGNATURE.search(name) else found[0]

    text = _URL_CREDENTIALS.sub("****@", text)
    return _AFTER_SCHEME.sub(lambda address: _PARAMETER.sub(parameter, address[0]), text)


def has_credentials(text: str) -> bool:
    """Whether an address in it holds any. Git over SSH has a user, who is no secret."""
    text = text.replace("ssh://git@", "ssh://")
    return without_credentials(text) != text


def hidden(name: str, value: str) -> str:
    """The value as it may be stored. A JSON object is hidden whole if a member is secret."""
    members = re.findall(r'"([\w-]{1,64})"\s*:\s*"([^"]*)"', value)
    # `max_new_token=5` and `use_auth=True` are settings.
    is_setting = re.fullmatch(r"(?i)true|false|none|null|[\d.]{0,5}", value)
    if (is_secret(name, value) and not is_setting) or any(is_secret(*each) for each in members):
        return "****"
    return without_credentials(value)
