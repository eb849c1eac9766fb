"""Each library's model and formats, and the same work done by calling the library directly.

As a program it writes them. As a handler it times the direct calls, in a worker like any other.
"""

import functools
import io
import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from benchmarks.serving.programs.case_files import JSON, OUT, write_cases

WIDTH, SIZES, TRANSFORM_ROWS = 20, (1, 5_000), 1_000_000
GAPS = "CSV with empty cells"
TYPES = {
    "JSON": JSON,
    "JSON Lines": "application/jsonlines",
    "CSV": "text/csv",
    GAPS: "text/csv",
    "NPY": "application/x-npy",
    "LIBSVM": "text/libsvm",
}
_USUAL = ("JSON", "JSON Lines", "CSV", "NPY")
FORMATS = {
    "torch": _USUAL,
    "chainer": _USUAL,
    "tensorflow": _USUAL[:3],
    "sklearn": (*_USUAL, "LIBSVM"),
    "xgboost": ("CSV", GAPS, "LIBSVM"),
}
HANDLERS = {
    "chainer": "import pickle\nmodel_fn = lambda at: pickle.load(open(f'{at}/model.pkl', 'rb'))",
    "sklearn": "import joblib\nmodel_fn = lambda at: joblib.load(f'{at}/model.pkl')",
}


def save(library: str, folder: Path, rows: Any) -> None:
    """A small network or a few trees, so that reading and writing are most of the work."""
    module, labels = import_module(library), rows[:, 0] + rows[:, 1]
    if library == "torch":
        nn = module.nn
        network = nn.Sequential(nn.Linear(WIDTH, 64), nn.ReLU(), nn.Linear(64, 3))
        module.jit.script(network).save(str(folder / "model.pt"))
    elif library == "chainer":
        linear = module.links.Linear
        network = module.Sequential(linear(WIDTH, 64), module.functions.relu, linear(64, 3))
        (folder / "model.pkl").write_bytes(import_module("pickle").dumps(network))
    elif library == "tensorflow":
        keras = import_module("tf_keras")
        layers = [keras.Input((WIDTH,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(3)]
        keras.Sequential(layers).save(folder / "1")
    elif library == "sklearn":
        trees = import_module("sklearn.ensemble").RandomForestRegressor(10, max_depth=6)
        import_module("joblib").dump(trees.fit(rows, labels), folder / "model.pkl")
    else:
        booster = module.train({}, module.DMatrix(rows, labels), 20)
        (folder / "xgboost-model").write_bytes(booster.save_raw())


@functools.cache
def predictor(library: str, folder: str) -> Callable[[Any], Any]:
    module = import_module(library)
    if library == "torch":
        network = module.jit.load(f"{folder}/model.pt").eval()
        return module.inference_mode()(lambda rows: network(module.from_numpy(rows)).numpy())  # type: ignore[no-any-return]
    if library == "tensorflow":
        loaded = module.saved_model.load(f"{folder}/1")
        return lambda rows: (
            loaded.signatures["serving_default"](module.constant(rows)).popitem()[1].numpy()
        )
    if library == "xgboost":
        booster = module.Booster(model_file=bytearray(Path(folder, "xgboost-model").read_bytes()))
        return lambda rows: booster.predict(module.DMatrix(rows))
    if library == "sklearn":
        return import_module("joblib").load(f"{folder}/model.pkl").predict  # type: ignore[no-any-return]
    chain = import_module("pickle").loads(Path(folder, "model.pkl").read_bytes())

    def predict(rows: Any) -> Any:
        with module.no_backprop_mode():
            return chain(rows).array

    return predict


def encode(rows: Any, kind: str, library: str) -> bytes:
    if kind == "NPY":
        np.save(stream := io.BytesIO(), rows.astype(np.float32))
        return stream.getvalue()
    listed = rows.tolist()
    if kind == "JSON":
        return json.dumps({"instances": listed} if library == "tensorflow" else listed).encode()
    lines: dict[str, Callable[[Any], str]] = {
        "JSON Lines": json.dumps,
        "CSV": lambda row: ",".join(map(str, row)),
        GAPS: lambda row: ",".join("" if at % 7 == 3 else str(v) for at, v in enumerate(row)),
        "LIBSVM": lambda row: " ".join(["0", *(f"{at}:{v}" for at, v in enumerate(row))]),
    }
    return "\n".join(map(lines[kind], listed)).encode()


def decode(body: bytes, kind: str) -> Any:
    """With the quickest parser that is in common use."""
    if kind == "NPY":
        return np.load(io.BytesIO(body))
    if kind == "CSV":
        return np.loadtxt(io.BytesIO(body), np.float32, delimiter=",", ndmin=2)
    if kind == GAPS:
        table = import_module("pandas").read_csv(io.BytesIO(body), header=None, dtype=np.float32)
        return table.to_numpy()
    if kind == "LIBSVM":
        read = import_module("sklearn.datasets").load_svmlight_file
        rows = read(io.BytesIO(body), dtype=np.float32, zero_based=True)[0]
        # scikit-learn's trees refuse the indexes that its reader gives.
        rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
        return rows
    value = orjson.loads(body) if kind == "JSON" else list(map(orjson.loads, body.splitlines()))
    return np.array(value["instances"] if isinstance(value, dict) else value, np.float32)


def answer(library: str, folder: str, body: bytes, kind: str) -> bytes:
    scores = predictor(library, folder)(decode(body, kind)).tolist()
    return orjson.dumps({"predictions": scores} if library == "tensorflow" else scores)


def model_fn(model_dir: str) -> Path:
    return Path(model_dir).parent


def transform_fn(root: Path, request: str, content_type: str, accept: str) -> str:
    """The CPU seconds that the direct call takes for one case, over so many seconds."""
    case, duration = json.loads(request)
    body, count = (root / "cases" / case / "0.body").read_bytes(), 0
    began, end = time.process_time(), time.perf_counter() + duration
    while not count or time.perf_counter() < end:
        answer(root.name, f"{root}/model", body, case.partition(",")[0])
        count += 1
    return json.dumps((time.process_time() - began) / count)


def write(library: str) -> None:
    random, root = np.random.default_rng(0), OUT / library
    (root / "model").mkdir(parents=True)
    save(library, root / "model", random.random((2_000, WIDTH)))
    own = f"from {__spec__.name} import model_fn, transform_fn"
    for name, handler in (("model", HANDLERS.get(library)), ("direct", own)):
        if handler:
            (root / name / "code").mkdir(parents=True)
            (root / name / "code/inference.py").write_text(handler)
    for kind in FORMATS[library]:
        for size in SIZES:
            body = encode(random.random((size, WIDTH)).round(4), kind, library)
            right = json.loads(answer(library, f"{root}/model", body, kind))
            name = f"{library}/cases/{kind}, {size:,} row{'s' * (size > 1)}"
            write_cases(name, TYPES[kind], [body], [right])
    if library == "xgboost":
        np.savetxt(root / "rows.csv", random.random((TRANSFORM_ROWS, WIDTH)), "%.4f", ",")


def transform(model: str, source: str, target: str) -> None:
    scores = predictor("xgboost", model)(decode(Path(source).read_bytes(), "CSV"))
    Path(target).write_text("".join(f"{score}\n" for score in scores.tolist()))


if __name__ == "__main__":
    action, *arguments = sys.argv[1:]
    write(*arguments) if action == "write" else transform(*arguments)
