"""The key with which we, and no other local process or web page, can call a server of ours."""

import base64
import hashlib
import secrets
from dataclasses import replace

from sagedock.containers.runner import Launch


def with_key(launch: Launch) -> Launch:
    """Give a server a new key. It gets only a digest, so `docker inspect` shows no key."""
    if not launch.listens:
        return launch
    key = f"sagedock:{secrets.token_hex(16)}"
    digest = hashlib.sha256(authorization(key).encode()).hexdigest()
    environment = {**launch.environment, "SAGEDOCK_AUTHORIZATION_SHA256": digest}
    return replace(launch, key=key, environment=environment)


def authorization(key: str) -> str:
    """The header that an HTTP client sends for an address that begins http://KEY@."""
    return f"Basic {base64.b64encode(key.encode()).decode()}"
