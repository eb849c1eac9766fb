"""Arrays to and from JSON, CSV and NPY.

The toolkit that succeeded this module treats JSON and NPY as it did, and CSV differently.
"""

import csv
import io
import json
from contextlib import suppress
from typing import Any

import numpy as np
from sagemaker_inference import decoder, encoder
from sagemaker_inference.errors import GenericInferenceToolkitError

from sagedock_contract import tables, text
from sagedock_contract.media_types import CSV, JSON, NPY
from sagedock_guards.npy_requests import npy_to_numpy

__all__ = [
    "array_to_csv",
    "array_to_json",
    "array_to_npy",
    "csv_to_numpy",
    "decode",
    "encode",
    "json_to_numpy",
    "npy_to_numpy",
]


def json_to_numpy(string_like: str | bytes, dtype: Any = None) -> Any:
    return np.array(json.loads(string_like), dtype)


def array_to_json(array_like: Any) -> Any:
    return encoder.encode(array_like, JSON)


def array_to_npy(array_like: Any) -> Any:
    return encoder.encode(array_like, NPY)


def csv_to_numpy(string_like: str | bytes, dtype: Any = None) -> Any:
    """Floats, or strings if a cell is no number. One row or one column has one dimension."""
    try:
        content = string_like if isinstance(string_like, str) else text.decode(bytes(string_like))
        content = content.removeprefix("\ufeff")
        if dtype is None:
            # No model is there to match a header, and an empty cell is a missing value.
            layout, features = tables.CsvLayout("absent"), tables.Features(takes_missing=True)
            with suppress(tables.TableError):
                return np.array(list(tables.read(content, layout, features).numbers())).squeeze()
        # Only commas separate texts, and their spaces may be part of a category.
        lines = io.StringIO(content, newline="")
        rows = [row.cells for row in tables.rows(lines, ",", keeps_spaces=True)]
        if len(set(map(len, rows))) > 1:
            raise ValueError("its rows differ in length")
        return np.array(rows, object).squeeze().astype(str if dtype is None else dtype)
    except ValueError as error:
        message = f"Cannot read the CSV: {error}. Send UTF-8, with the same columns in each row."
        raise GenericInferenceToolkitError(400, message) from None


def array_to_csv(array_like: Any) -> str:
    array, stream = np.array(array_like), io.StringIO()
    rows = array.reshape(-1, 1) if array.ndim < 2 else array
    csv.writer(stream, lineterminator="\n").writerows(rows)
    return stream.getvalue()


def decode(obj: Any, content_type: str) -> Any:
    return csv_to_numpy(obj) if content_type == CSV else decoder.decode(obj, content_type)


def encode(array_like: Any, content_type: str) -> Any:
    is_csv = content_type == CSV
    return array_to_csv(array_like) if is_csv else encoder.encode(array_like, content_type)
