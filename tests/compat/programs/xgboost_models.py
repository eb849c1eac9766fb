"""`write` trains models and saves each in every form. Either mode prints what each file answers."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import xgboost

ROWS = np.random.default_rng(0).normal(size=(100, 3))
AMOUNTS, CLASSES = 137 + 20 * ROWS[:, 0], np.digitize(ROWS[:, 0], [0.3, 1.2])
PAIRS = np.column_stack([AMOUNTS, -AMOUNTS])
MANY, DART = {"objective": "multi:softprob", "num_class": 3}, {"booster": "dart", "rate_drop": 0.5}
OF_AMOUNTS = """
    reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror reg:gamma
    reg:tweedie count:poisson survival:cox survival:aft
"""
OF_TWO = (
    "reg:logistic binary:logistic binary:logitraw binary:hinge rank:pairwise rank:ndcg rank:map"
)
CASES = {
    **{name: ({"objective": name}, AMOUNTS) for name in OF_AMOUNTS.split()},
    **{name: ({"objective": name}, CLASSES > 1) for name in OF_TWO.split()},
    "classes": (MANY, CLASSES),
    "votes": (MANY | {"objective": "multi:softmax"}, CLASSES),
    "dart": (DART, AMOUNTS),
    "dart classes": (MANY | DART, CLASSES),
    "linear": ({"booster": "gblinear"}, AMOUNTS),
    "linear classes": (MANY | {"booster": "gblinear"}, CLASSES),
    "several targets": ({}, PAIRS),
    "several with dart": (DART, PAIRS),
    "several quantiles": (
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
        AMOUNTS,
    ),
}


def train(parameters, labels):
    bounds = {"label_lower_bound": AMOUNTS, "label_upper_bound": AMOUNTS}
    return xgboost.train(parameters | {"nthread": 1}, xgboost.DMatrix(ROWS, labels, **bounds), 4)


def answers(model):
    return model.predict(xgboost.DMatrix(ROWS[:5])).tolist()


def write():
    models = {name: train(*case) for name, case in CASES.items()}
    for name, model in models.items():
        for suffix in (".json", ".ubj", ""):
            model.save_model(f"{name}{suffix}")
        Path(f"{name}.raw").write_bytes(model.save_raw())
        Path(f"{name}.pkl").write_bytes(pickle.dumps(model))
    try:
        train({"booster": "gblinear"}, PAIRS).save_model("unsaved")
    except Exception as error:
        return {name: answers(model) for name, model in models.items()} | {"unsaved": str(error)}


def read(path):
    try:
        if path.suffix == ".pkl":
            model = pickle.loads(path.read_bytes())
        else:
            model = xgboost.Booster(model_file=str(path))
    except xgboost.core.XGBoostError:
        return None
    return answers(model)


results = {"trained": write()} if sys.argv[1] == "write" else {}
results["files"] = {path.name: read(path) for path in Path().iterdir()}
print(json.dumps(results | {"version": xgboost.__version__}))
