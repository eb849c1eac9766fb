"""Request bodies as a DMatrix."""

from typing import Any

import numpy as np
import scipy.sparse
import xgboost
from sagemaker_inference.errors import UnsupportedFormatError

from sagedock_contract import libsvm, media_types, tables, text


def csv_to_dmatrix(string_like: str | bytes, dtype: Any = None) -> Any:
    """An empty cell is a missing value. A header is refused, as no model is there to match it."""
    layout, features = tables.CsvLayout("absent"), tables.Features(takes_missing=True)
    rows = list(tables.read(_text(string_like), layout, features).numbers())
    return xgboost.DMatrix(np.array(rows, dtype or float))


def libsvm_to_dmatrix(string_like: str | bytes) -> Any:
    rows = libsvm.read(_text(string_like).splitlines(), labelled=False)
    shape = (len(rows.starts) - 1, rows.width)
    return xgboost.DMatrix(scipy.sparse.csr_matrix((rows.values, rows.indexes, rows.starts), shape))


def decode(obj: str | bytes, content_type: str) -> Any:
    essence = media_types.essence(content_type)
    if essence not in (media_types.CSV, *media_types.LIBSVM_TYPES):
        raise UnsupportedFormatError(content_type)
    return csv_to_dmatrix(obj) if essence == media_types.CSV else libsvm_to_dmatrix(obj)


def _text(body: str | bytes) -> str:
    return body if isinstance(body, str) else text.decode(bytes(body))
