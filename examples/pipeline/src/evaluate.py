"""Scores a model on the test rows, and writes the report that the pipeline's condition reads."""

import json
import tarfile
from pathlib import Path

import numpy as np
import xgboost
from sklearn.metrics import roc_auc_score

ROOT = Path("/opt/ml/processing")

with tarfile.open(ROOT / "model/model.tar.gz") as archive:
    archive.extractall("/tmp/model", filter="data")
model = xgboost.Booster(model_file=bytearray(Path("/tmp/model/xgboost-model").read_bytes()))

rows = np.loadtxt(ROOT / "test/test.csv", delimiter=",")
auc = roc_auc_score(rows[:, 0], model.predict(xgboost.DMatrix(rows[:, 1:])))
(ROOT / "report/report.json").write_text(json.dumps({"auc": auc}))
print(f"Test AUC: {auc:.4f}")
