"""Refuses an estimator that another version of scikit-learn pickled.

scikit-learn only warns, and the estimator may then answer wrongly: a TF-IDF from 1.2 loses its
weights. No warning filter would do, since scripts set their own. The patch can go once
scikit-learn refuses them itself.
"""

import functools
from typing import Any

from sagedock_contract.model_versions import SKLEARN, SKLEARN_FOR_OLDER, SKLEARN_KEY, Writer
from sagedock_guards import older_estimators


def guard(base: Any) -> None:
    restore, running = base.BaseEstimator.__setstate__, base.__version__

    @functools.wraps(restore)
    def checked(estimator: Any, state: Any) -> None:
        if isinstance(state, dict) and (saved := state.get(SKLEARN_KEY, running)) != running:
            kind = type(estimator)
            if Writer(SKLEARN, saved).loads_in(running) and older_estimators.is_safe(kind, saved):
                state = older_estimators.upgraded(kind, state) if saved[0] == "0" else state
                state = state | {SKLEARN_KEY: running}
            else:
                from sagedock_contract.runtime.sklearn_versions import refuse

                refuse(f"This {kind.__name__}", saved, running)
        restore(estimator, state)

    base.BaseEstimator.__setstate__ = checked
    if running == SKLEARN_FOR_OLDER:
        older_estimators.accept_newer_generators()
