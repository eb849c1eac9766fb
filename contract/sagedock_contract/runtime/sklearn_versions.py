"""The rule that an estimator loads only in a version of scikit-learn in which it answers alike."""

import os
from importlib import metadata
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_contract.model_versions import SKLEARN, Writer, advice, fitting_row, writers_in
from sagedock_contract.requirement_files import parse_requirement
from sagedock_contract.rows import version_key
from sagedock_contract.runtime import matrix, old_pins
from sagedock_contract.settings import read_bool

_ALLOW = "SAGEDOCK_ALLOW_SKLEARN_MISMATCH"
_NEEDS_PYTHON_311 = (1, 8)


def require_loadable(folder: Path) -> None:
    """Refuse an artifact's pickles from another version, without running them.

    Unpickling refuses those too. But a handler may load one only at a request, and an old pickle
    can fail on a class that has changed before its version is read.
    """
    for name, writer in writers_in(folder):
        if writer.library == SKLEARN and not writer.loads_in(running := metadata.version(SKLEARN)):
            refuse(name, writer.version, running)


def refuse(subject: str, pickled_by: str, running: str) -> None:
    if read_bool(_ALLOW, False):
        return
    writer = Writer(SKLEARN, pickled_by)
    if writer.loads_in(running):  # though not this class
        fix = f"No --framework-version loads that. Train it again with {running}."
    else:
        rows, framework = matrix.all_rows(), os.environ.get("SAGEDOCK_FRAMEWORK", "tabular")
        pin = _pin(pickled_by, has_row=bool(fitting_row([writer], rows, framework)))
        fix = f"{advice([writer], rows, framework)} You can train it again with {running}{pin}."
    raise UserError(
        f"{subject} was pickled by {writer}, and may give wrong answers in {running}, which runs "
        f"here. {fix} To accept the risk, set {_ALLOW}=true."
    )


def _pin(version: str, has_row: bool) -> str:
    """The clause that offers a pin, with the row that can meet it. Empty if that is no help."""
    wanted = parse_requirement(f"{SKLEARN}=={version}")
    if not wanted or old_pins.lacks_wheel(wanted, "3.10"):
        return ""
    clause, row = f", or put {wanted} in requirements.txt", matrix.own_row()
    if old_pins.lacks_wheel(wanted, "3.12"):  # and these fail beside NumPy 2
        row = old_pins.row_for(wanted)
    elif version_key(version) >= _NEEDS_PYTHON_311 and not (row and row.is_current):
        return "" if has_row else f"{clause} and use the current images"
    if row == matrix.own_row():
        return clause
    return f"{clause} and use --framework-version {row.version}" if row and not has_row else ""
