"""TAG: train each of cases.json with the tag's XGBoost, called as AWS's algorithm mode calls it.

It writes each model's answers to request.csv, and the metrics of each round, to results.json.
"""

import json
import sys
from pathlib import Path

import numpy as np
import xgboost

IS_OLD = sys.argv[1] < "1.3"
UNWEIGHTED = {"mae": lambda errors: abs(errors).mean(), "rmse": lambda e: (e**2).mean() ** 0.5}


def read(name, has_weights):
    weights = "&weight_column=1" if has_weights else ""
    return xgboost.DMatrix(f"{name}?format=csv&label_column=0{weights}")


def train(given, files):
    rounds, patience = int(given.pop("num_round")), int(given.pop("early_stopping_rounds", 0))
    if "num_class" in given:
        given["num_class"] = int(given["num_class"])
    has_weights = given.pop("csv_weights", "0") == "1"
    named = [each for each in given.pop("eval_metric", "").split(",") if each]
    by_hand = [] if IS_OLD else [each for each in named if each in UNWEIGHTED]
    if set(named) - set(by_hand):
        given["eval_metric"] = [each for each in named if each not in by_hand]
    watched = [
        (read(file, has_weights and (name == "train" or sys.argv[1] > "1.2")), name)
        for name, file in files.items()
    ]
    options, history = {}, {}
    if by_hand:
        options["feval"] = lambda scores, rows: [
            (each, UNWEIGHTED[each](scores - rows.get_label())) for each in by_hand
        ]
        options = {"custom_metric": options["feval"]} if sys.argv[1] > "2" else options
    options["evals_result"] = None if IS_OLD else history
    if IS_OLD:
        options["early_stopping_rounds"] = patience or None
        options["callbacks"] = [xgboost.callback.record_evaluation(history)]
    elif patience and named and "validation" in files:
        is_maximized = named[-1] == "auc"
        stopping = xgboost.callback.EarlyStopping(
            rounds=patience,
            metric_name=named[-1],
            data_name="validation",
            maximize=is_maximized,
            save_best=True,
        )
        options["callbacks"] = [stopping]
    model = xgboost.train(
        given, watched[0][0], rounds, evals=watched, verbose_eval=False, **options
    )
    asked = xgboost.DMatrix(np.genfromtxt("request.csv", delimiter=","))
    limit = {"ntree_limit": model.best_ntree_limit} if IS_OLD else {}
    last = {
        f"{name}-{metric}": values[-1]
        for name in history
        for metric, values in history[name].items()
    }
    return {"answers": model.predict(asked, **limit).tolist(), "metrics": last}


cases = json.loads(Path("cases.json").read_text())
Path("results.json").write_text(json.dumps({name: train(*case) for name, case in cases.items()}))
