"""The rule that an estimator loads only in the version of scikit-learn that pickled it."""

from sagedock_contract.errors import UserError
from sagedock_contract.settings import read_bool

VERSION_KEY = "_sklearn_version"
"""Where scikit-learn notes its version in an estimator's state. Private, until it has an API."""
_ALLOW = "SAGEDOCK_ALLOW_SKLEARN_MISMATCH"


def require_same(subject: str, pickled_by: str, running: str) -> None:
    if pickled_by != running and not read_bool(_ALLOW, False):
        raise UserError(
            f"{subject} was pickled by scikit-learn {pickled_by}, and may give wrong answers in "
            f"{running}, which runs here. Train it again with {running}, or put "
            f"scikit-learn=={pickled_by} in requirements.txt. To accept the risk, set "
            f"{_ALLOW}=true."
        )
