"""Algorithm mode serves a pickled Booster, whichever Python's protocol it has."""

import subprocess

import pytest

from sagedock.images.prefix import ensure_prefix
from support.endpoints import LocalEndpoint

pytestmark = pytest.mark.slow

SAVE = """
import pathlib, pickle, xgboost
booster = xgboost.train({"eta": 1, "lambda": 0}, xgboost.DMatrix([[1], [2]], [3, 5]), 1)
pathlib.Path("model").mkdir()
for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
    pathlib.Path(f"model/{protocol}").write_bytes(pickle.dumps(booster, protocol))
"""


def test_an_ensemble_with_a_pickle_of_each_protocol_answers(tmp_path):
    runtime = ensure_prefix("tabular")
    subprocess.run([runtime.bin / "python", "-c", SAVE], cwd=tmp_path, check=True)
    with LocalEndpoint(runtime, tmp_path, {"SAGEMAKER_MODEL_SERVER_WORKERS": 1}) as endpoint:
        assert endpoint.ready().invoke("1\n2", "text/csv").body == b"3.0\n5.0\n"
