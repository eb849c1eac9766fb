"""Refuses an estimator that another version of scikit-learn pickled.

scikit-learn only warns, and the estimator may then answer wrongly: a TF-IDF from 1.2 loses its
weights. No warning filter would do, since scripts set their own. The patch can go once
scikit-learn refuses them itself.
"""

import functools
from typing import Any

from sagedock_contract.runtime.sklearn_versions import VERSION_KEY, require_same


def guard(base: Any) -> None:
    restore = base.BaseEstimator.__setstate__

    @functools.wraps(restore)
    def checked(estimator: Any, state: Any) -> None:
        if isinstance(state, dict) and VERSION_KEY in state:
            require_same(f"This {type(estimator).__name__}", state[VERSION_KEY], base.__version__)
        restore(estimator, state)

    base.BaseEstimator.__setstate__ = checked
