"""Writes tables as pandas users do, and prints what the stand-in for AWS's package reads."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from sagedock_contract.errors import UserError
from sagemaker_xgboost_container import data_utils, encoder

FRAME = pd.DataFrame({"y": [1, 0], "a": [2, 3], "b": [4, 5]})
LONG = pd.DataFrame({"y": np.arange(200) % 2, "a": 1.5})
results = {}


def note(case, read):
    try:
        matrix = read()
    except (UserError, ValueError) as error:
        results[case] = str(error)
        return
    assert matrix.feature_names is None
    cells = matrix.get_data().toarray()  # with 0 for what is missing
    labels = [matrix.get_label()] if matrix.get_label().size else []
    results[case] = np.column_stack([*labels, cells]).tolist()


def channel(case, kind, *files, **options):
    Path(case).mkdir()
    for number, content in enumerate(files):
        path = Path(case, f"{number}.{kind}")
        if isinstance(content, str):
            path.write_text(content)
        elif kind == "parquet":
            content.to_parquet(path)
        else:
            content.to_csv(path, **{"header": False} | options)
    note(case, lambda: data_utils.get_dmatrix(case, kind))


channel("files in other orders", "parquet", FRAME, FRAME[["y", "b", "a"]], FRAME[["b", "a", "y"]])
channel("a later channel", "parquet", FRAME[["y", "b", "a"]])
channel("a later label", "parquet", FRAME[["a", "y", "b"]])
channel("another name", "parquet", FRAME, FRAME.rename(columns={"b": "c"}))
channel("a column short", "parquet", FRAME, FRAME[["y", "a"]])

channel("an index", "csv", LONG)
channel("a shuffled index", "csv", LONG.sample(frac=0.7, random_state=0))
channel("a later part's index", "csv", LONG[150:])
channel("an index as a column", "parquet", LONG.reset_index())
channel("joined indexes", "csv", pd.concat([LONG[:60], LONG[:90]]))
channel("classes in turn", "csv", LONG.set_index(LONG.index % 25))
channel("a few classes", "csv", "0,5\n1,5\n2,5\n")
channel("distinct prices", "csv", LONG.set_index(LONG.index * 3))
channel("a header", "csv", FRAME, header=True, index=False)
channel("a header and an index", "csv", FRAME, header=True)
for kind in ("csv", "libsvm"):
    channel(f"packed {kind}", kind, FRAME, compression="gzip")

channel("plain", "csv", "1,2,\n0,NA,5\n")
channel("untidy", "csv", "sep=;\n1;2;;\n \n;;\n0; NA ;5\n")
channel("an empty column", "csv", "1,2,\n0,3,\n")
channel("a late mistake", "csv", "1,2\n" * 20_000 + "0,x\n")

for body in ("8,4,", ",,\n1,2,3", "a,b\n1,2"):
    note(body, lambda body=body: encoder.csv_to_dmatrix(body))

queries = data_utils.Rows(np.eye(5), np.arange(5), groups=np.array([2, 2, 4, 6, 6]))
results["dealt"] = [queries.dealt(host, 2).labels.tolist() for host in range(2)]
print(json.dumps(results))
