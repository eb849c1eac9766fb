"""The files that the service's user names to stand in for Lambda functions on AWS."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sagedock.wording import option
from sagedock_contract.errors import UserError


class FunctionFile(NamedTuple):
    path: Path
    handler: str


def function_name(reference: str) -> str:
    """The name alone, from a name or an ARN, which may end in a version or an alias."""
    return re.split("(?:^|:)function:", reference)[-1].partition(":")[0]


def function_files(given: Mapping[str, str | os.PathLike[str]]) -> dict[str, FunctionFile]:
    """Read each FILE or FILE:HANDLER, and key it by its function's name."""
    files = {}
    for reference, value in given.items():
        match = re.fullmatch(r"((?:.*/)?[^./]+\.py)(?::(\w+))?", os.fspath(value))
        if not match or not (path := Path(match[1]).expanduser().absolute()).is_file():
            raise UserError(
                f"There is no Python file {value}. In {option('functions')}, "
                f"give {reference} one such as deploy.py or deploy.py:handler."
            )
        if (name := function_name(reference)) in files:
            raise UserError(
                f"In {option('functions')}, the function {name} is given twice. "
                "One file stands in for all its versions and aliases, in every account."
            )
        files[name] = FunctionFile(path, match[2] or "lambda_handler")
    return files
