"""Request bodies as a DMatrix."""

import csv
from typing import Any

import numpy as np
import scipy.sparse
import xgboost
from sagemaker_inference.errors import UnsupportedFormatError

from sagedock_contract import libsvm, media_types, tables, text


def csv_to_dmatrix(string_like: str | bytes, dtype: Any = None) -> Any:
    """An empty cell is a missing value."""
    lines = _lines(string_like)
    rows = filter(None, csv.reader(lines, delimiter=tables.find_separator(lines)))
    table = [[cell.strip() or "nan" for cell in row] for row in rows]
    return xgboost.DMatrix(np.array(table).astype(dtype or float))


def libsvm_to_dmatrix(string_like: str | bytes) -> Any:
    rows = libsvm.read(_lines(string_like), labelled=False)
    shape = (len(rows.starts) - 1, rows.width)
    return xgboost.DMatrix(scipy.sparse.csr_matrix((rows.values, rows.indexes, rows.starts), shape))


def decode(obj: str | bytes, content_type: str) -> Any:
    essence = media_types.essence(content_type)
    if essence not in (media_types.CSV, *media_types.LIBSVM_TYPES):
        raise UnsupportedFormatError(content_type)
    return csv_to_dmatrix(obj) if essence == media_types.CSV else libsvm_to_dmatrix(obj)


def _lines(body: str | bytes) -> list[str]:
    return (body if isinstance(body, str) else text.decode(bytes(body))).splitlines(keepends=True)
