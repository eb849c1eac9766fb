"""write: fit and pickle every estimator, and print those that cannot be fitted.

read: load each, and compare its answers.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

METHODS = ("predict", "predict_proba", "decision_function", "transform", "score_samples")
DRAW = np.random.RandomState(0)
NUMBERS = np.abs(DRAW.normal(size=(90, 4))) + 0.1
CLASSES = np.digitize(NUMBERS[:, 0] + 0.3 * NUMBERS[:, 1], [0.7, 1.4])
GAPS = np.where(DRAW.rand(90, 4) < 0.1, np.nan, NUMBERS)
TEXTS = [" ".join(DRAW.choice(["fine", "dull", "Film", "the", "café", "plot"], 6)) for _ in CLASSES]
FRAME = pd.DataFrame({"a": GAPS[:, 0], "b": NUMBERS[:, 1], "c": DRAW.choice(list("xyz"), 90)})
INPUTS = {
    "numbers": NUMBERS,
    "gaps": GAPS,
    "texts": TEXTS,
    "frame": FRAME,
    "named": pd.DataFrame(NUMBERS, columns=list("abcd")),
    "codes": (NUMBERS > 0.6).astype(int),
    "column": NUMBERS[:, 0],
    "square": NUMBERS @ NUMBERS.T,
    "labels": CLASSES,
    "sets": [{each} for each in FRAME.c],
    "records": [{"a": each} for each in FRAME.c],
}
TARGETS = {"two": (CLASSES > 0) + 1, "three": CLASSES, "several": np.eye(3)[CLASSES]}
# What most choices of a parameter leave untried. Each is also tried alone, if it is a flag.
CHOICES = {
    "multi_class": ["ovr", "multinomial"],
    "solver": ["liblinear", "lbfgs", "lsqr"],
    "loss": ["log", "huber", "lad", "quantile", "exponential", "modified_huber"],
    "kernel": ["linear", "poly", "rbf"],
    "criterion": ["entropy", "mae"],
    "weights": ["distance"],
    "algorithm": ["brute", "ball_tree", "SAMME"],
    "metric": ["manhattan", "cosine"],
    "activation": ["tanh"],
    "strategy": ["median", "most_frequent", "constant", "uniform"],
    "drop": ["first", "if_binary"],
    "handle_unknown": ["ignore"],
    "ngram_range": [(1, 2)],
    "analyzer": ["char_wb"],
    "stop_words": ["english"],
    "strip_accents": ["unicode"],
    "norm": ["l1"],
    "method": ["isotonic", "box-cox"],
    "voting": ["soft"],
    "output_distribution": ["normal"],
    "encode": ["ordinal"],
    "remainder": ["passthrough"],
    "degree": [3],
}


def needed(name):
    """The arguments without which some estimators cannot be made, or take long."""
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    inner = Ridge() if "Regress" in name else LogisticRegression()
    return {
        "estimator": inner,
        **({"base_estimator": inner} if name.endswith(("Chain", "TrainingClassifier")) else {}),
        "dictionary": np.eye(4),
        "estimators": [("a", inner), ("b", inner)],
        "steps": [("a", StandardScaler()), ("b", inner)],
        "transformer_list": [("a", StandardScaler()), ("b", SimpleImputer())],
        "transformers": [("a", SimpleImputer(), ["a"]), ("c", OneHotEncoder(), ["c"])],
        "param_grid": {"C": [1, 2]},
        "param_distributions": {"C": [1, 2]},
        "n_estimators": 3,
        "max_iter": 10,
        "n_components": 2,
        "n_clusters": 3,
        "n_features": 16,
        "k": 2,
        "random_state": 0,
    }


def answers(model, rows):
    found = {}
    for method in METHODS:
        if hasattr(model, method):
            answer = getattr(model, method)(rows)
            found[method] = answer.toarray() if scipy.sparse.issparse(answer) else np.array(answer)
    return found


def write(names):
    import inspect

    from sklearn.experimental import enable_hist_gradient_boosting  # noqa: F401
    from sklearn.utils import all_estimators

    cases = []
    for name, kind in all_estimators():
        if (names and name not in names) or not any(hasattr(kind, each) for each in METHODS):
            continue
        taken = inspect.signature(kind).parameters
        given = {key: value for key, value in needed(name).items() if key in taken}
        changes = [{key: value} for key in CHOICES if key in taken for value in CHOICES[key]]
        flags = {key: each.default for key, each in taken.items() if type(each.default) is bool}
        changes += [{key: not flags[key]} for key in flags if not key.startswith(("verb", "copy"))]
        tried = len(cases)
        for change in [{}, *changes]:
            is_classifier = "Classif" in name or "Logis" in name
            for target in TARGETS if is_classifier or not change else ["two"]:
                for data, rows in INPUTS.items():
                    try:
                        model = kind(**{**given, **change})
                        rows = pickle.loads(pickle.dumps(rows))  # some estimators change them
                        model.fit(rows, *[TARGETS[target]] * (data not in ("labels", "sets")))
                        saved = pickle.dumps(model)
                        expected = answers(model, rows)
                    except Exception:
                        continue
                    cases.append((name, f"{change} {data} {target}", data, saved, expected))
                    if change or data not in ("numbers", "gaps"):
                        break
        if len(cases) == tried:
            print(name)
    Path("cases.pkl").write_bytes(pickle.dumps(cases))


def outcome(data, saved, expected):
    try:
        model = pickle.loads(saved)
    except Exception as error:
        return f"refused: {error!r}"
    try:
        rows = pickle.loads(pickle.dumps(INPUTS[data]))
        # The old versions refused columns in another order, so none may be read by position.
        is_by_name = type(model).__name__ == "ColumnTransformer" and hasattr(rows, "iloc")
        found = answers(model, rows.iloc[:, ::-1] if is_by_name else rows)
        for method, answer in expected.items():
            if answer.dtype.kind == "f":
                np.testing.assert_allclose(found[method], answer, rtol=1e-5, atol=1e-7)
            else:
                np.testing.assert_array_equal(found[method], answer)
    except AssertionError:
        return "differs"
    except Exception as error:
        return f"fails: {error!r}"
    return "alike" if expected else "no answers"


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(sys.argv[2:])
    else:
        cases = pickle.loads(Path("cases.pkl").read_bytes())
        Path("outcomes.json").write_text(json.dumps([(*c[:2], outcome(*c[2:])) for c in cases]))
