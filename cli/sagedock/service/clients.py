"""The variables, and the two files that they name, which aim AWS's clients at the service."""

import json
import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from botocore.credentials import Credentials

from sagedock_contract.files import published

_STS_RULES = "data/sts/2011-06-15/endpoint-rule-set-1.json"
_SDK_CONFIG = "sagemaker.yaml"
_CLEARED = ("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "AWS_PROFILE", "AWS_DEFAULT_PROFILE")
_CLEARED_TOO = ("AWS_ENDPOINT_URL_", "AWS_CREDENTIAL_EXPIRATION")


def write_files(folder: Path, url: str) -> None:
    # Both SDKs give their STS client AWS's own address, which only an endpoint rule overrules.
    rule = {"conditions": [], "type": "endpoint", "endpoint": {"url": url}}
    files = {
        _STS_RULES: {"version": "1.0", "parameters": {}, "rules": [rule]},
        _SDK_CONFIG: {
            "SchemaVersion": "1.0",
            "SageMaker": {"PythonSDK": {"Modules": {"TelemetryOptOut": True}}},
        },
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with published(folder / name) as file:
            file.write(json.dumps(content).encode())


def variables(folder: PurePath, url: str, key: Credentials, region: str) -> dict[str, str]:
    """The variables that aim a client at the service. `folder` is where it sees the files."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        # s5cmd and DuckDB read only these.
        "S3_ENDPOINT_URL": url,
        "DUCKDB_S3_ENDPOINT": urlsplit(url).netloc,
        "DUCKDB_S3_USE_SSL": "false",
        "AWS_ACCESS_KEY_ID": key.access_key,
        "AWS_SECRET_ACCESS_KEY": key.secret_key,
        "AWS_REGION": region,
        "AWS_DEFAULT_REGION": region,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DATA_PATH": str(folder / "data"),
        "SAGEMAKER_ADMIN_CONFIG_OVERRIDE": str(folder / _SDK_CONFIG),
    }


def changes_to(present: Mapping[str, str], ours: Mapping[str, str]) -> dict[str, str | None]:
    """What to set in a process on this machine. A variable that is None must be unset."""
    cleared = [*_CLEARED, *(name for name in present if name.startswith(_CLEARED_TOO))]
    changes: dict[str, str | None] = {**dict.fromkeys(cleared), **ours}
    if theirs := present.get("AWS_DATA_PATH"):
        changes["AWS_DATA_PATH"] = _joined(os.pathsep, ours["AWS_DATA_PATH"], theirs)
    # botocore chooses a proxy for STS by the address that the SDK gave.
    bypassed = present.get("no_proxy") or present.get("NO_PROXY") or ""
    if bypassed != "*":
        listed = _joined(",", bypassed, "127.0.0.1,.amazonaws.com")
        changes |= {"NO_PROXY": listed, "no_proxy": listed}
    return changes


def _joined(separator: str, *lists: str) -> str:
    return separator.join(dict.fromkeys(filter(None, separator.join(lists).split(separator))))
