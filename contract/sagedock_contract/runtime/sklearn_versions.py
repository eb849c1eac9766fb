"""The rule that an estimator loads only in a version of scikit-learn in which it answers alike."""

from importlib import metadata
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_contract.model_versions import SKLEARN, Writer, advice, writers_in
from sagedock_contract.rows import read_rows
from sagedock_contract.runtime import matrix
from sagedock_contract.settings import read_bool

_ALLOW = "SAGEDOCK_ALLOW_SKLEARN_MISMATCH"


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
        # There is no build of the older ones for these Pythons.
        pin = f", or put scikit-learn=={pickled_by} in requirements.txt" * (pickled_by[:2] != "0.")
        row = advice([writer], read_rows(matrix.read()))
        fix = f"{row} You can train it again with {running}{pin}."
    raise UserError(
        f"{subject} was pickled by {writer}, and may give wrong answers in {running}, which runs "
        f"here. {fix} To accept the risk, set {_ALLOW}=true."
    )
