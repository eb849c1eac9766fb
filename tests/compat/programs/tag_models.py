"""Saves the usual kinds of model with a tag's libraries, and their answers in cases.json."""

import importlib.util
import json
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

DRAW = np.random.RandomState(0)
ROWS = DRAW.normal(size=(200, 3)).round(2).astype(np.float32)
SCORES = ROWS[:, 0] + ROWS[:, 1] * ROWS[:, 2]
WORDS = ["fine", "dull", "film", "the", "a", "plot", "awful"]
TEXTS = [" ".join(DRAW.choice(WORDS, 6, p=np.arange(1, 8) / 28)) for _ in ROWS]
FRAME = pd.DataFrame({"size": ROWS[:, 0].astype(float), "colour": DRAW.choice(list("rgb"), 200)})
HANDLER = """
import joblib
def model_fn(folder): return joblib.load(folder + "/model.joblib")
"""
FILE_HANDLER = """
import xgboost
def model_fn(folder):
    model = xgboost.{}()
    model.load_model(folder + "/{}")
    return model
"""
cases = {}


def folder_of(name, request, answers):
    cases[name] = {"request": request, "answers": np.asarray(answers).tolist()}
    folder = Path(name, "model")
    folder.mkdir(parents=True)
    return folder


def save_estimator(name, model, rows, labels, **options):
    model.fit(rows, labels, **options)
    is_frame = hasattr(rows, "iloc")
    request = rows[:30].to_dict("records") if is_frame else np.asarray(rows[:30]).tolist()
    save_with_handler(model, folder_of(name, request, model.predict(rows[:30])), 3 * is_frame)
    # Only these keep an estimator's parameters in a file.
    if hasattr(model, "get_booster") and "1.2" < sys.modules["xgboost"].__version__ < "2":
        for file in ("model.json", "model.bin"):
            folder = folder_of(f"{name}-{file[6:]}", request, model.predict(rows[:30]))
            model.save_model(str(folder / file))
            write_handler(folder, FILE_HANDLER.format(type(model).__name__, file))


def save_with_handler(model, folder, compression=0):
    joblib.dump(model, folder / "model.joblib", compress=compression)
    write_handler(folder, HANDLER)


def write_handler(folder, text):
    (folder / "code").mkdir()
    (folder / "code/inference.py").write_text(text)


def save_sklearn():
    from sklearn import compose, ensemble, linear_model, neighbors, pipeline, preprocessing
    from sklearn.feature_extraction.text import TfidfVectorizer

    save_estimator("forest", ensemble.RandomForestRegressor(10), ROWS, SCORES)
    save_estimator("boosted", ensemble.GradientBoostingRegressor(random_state=0), ROWS, SCORES)
    save_estimator("neighbours", neighbors.KNeighborsClassifier(), ROWS, (SCORES > 0) * 1)
    text = pipeline.make_pipeline(TfidfVectorizer(), linear_model.Ridge())
    save_estimator("text", text, TEXTS, [each.count("fine") for each in TEXTS])
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["colour"]), (preprocessing.MinMaxScaler(), ["size"])
    )
    save_estimator("columns", pipeline.make_pipeline(columns, linear_model.Ridge()), FRAME, SCORES)


def save_xgboost():
    import xgboost

    asked = xgboost.DMatrix(ROWS[:30])
    request = "\n".join(",".join(map(str, row)) for row in ROWS[:30])
    forest = {"num_parallel_tree": 4, "subsample": 0.8}
    for name, given in {
        "amounts": {"objective": "reg:squarederror"},
        "classes": {"objective": "multi:softprob", "num_class": 3},
        "hinge": {"objective": "binary:hinge"},
        "raw": {"objective": "binary:logitraw", "base_score": 0.3},
        "linear": {"objective": "binary:logistic", "booster": "gblinear"},
        "parallel": {"objective": "binary:logistic", **forest},
        "parallel-classes": {"objective": "multi:softprob", "num_class": 3, **forest},
        "parallel-dart": {"objective": "binary:logistic", "booster": "dart", **forest},
    }.items():
        labels = 100 + SCORES if name == "amounts" else SCORES > 0
        model = xgboost.train({"verbosity": 0, **given}, xgboost.DMatrix(ROWS, labels), 5)
        answers = model.predict(asked)
        model.save_model(str(folder_of(name, request, answers) / "xgboost-model"))
        pickled = folder_of(f"{name}-pickled", request, answers) / "xgboost-model"
        pickled.write_bytes(pickle.dumps(model))
        if xgboost.__version__ > "1.2":
            model.save_model(str(folder_of(f"{name}-json", request, answers) / "model.json"))
    model = xgboost.train({"verbosity": 0}, xgboost.DMatrix(ROWS, SCORES), 5)
    save_with_handler(model, folder_of("unnamed", request, model.predict(asked)))
    named = pd.DataFrame(ROWS, columns=list("abc"))
    model = xgboost.train({"verbosity": 0}, xgboost.DMatrix(named, SCORES), 5)
    request, answers = (
        named.iloc[:30, ::-1].to_dict("records"),
        model.predict(xgboost.DMatrix(named)),
    )
    save_with_handler(model, folder_of("named", request, answers[:30]))
    is_new = xgboost.__version__ > "1.6"
    labels = np.digitize(SCORES, [-0.5, 0.5]) * (1 if is_new else 10)
    save_estimator("classifier", xgboost.XGBClassifier(n_estimators=5), ROWS, labels)
    stops = {"early_stopping_rounds": 2}
    regressor = xgboost.XGBRegressor(learning_rate=0.5, **(stops if is_new else {}))
    options = {"eval_set": [(ROWS[:30], SCORES[:30] / 2)], "verbose": False}
    options.update({} if is_new else stops)
    save_estimator("regressor", regressor, ROWS, SCORES, **options)
    stopped = xgboost.XGBRegressor(**{**regressor.get_params(), **forest})
    save_estimator("stopped-forest", stopped, ROWS, SCORES, **options)
    save_estimator("random", xgboost.XGBRFRegressor(n_estimators=5), ROWS, SCORES)
    save_estimator("random-classes", xgboost.XGBRFClassifier(n_estimators=5), ROWS, labels)
    gaps = xgboost.XGBRegressor(n_estimators=5, missing=0)
    save_estimator("gaps", gaps, np.where(ROWS > 0.8, 0, ROWS), SCORES)


save_sklearn()
if importlib.util.find_spec("xgboost"):
    save_xgboost()
Path("cases.json").write_text(json.dumps(cases))
