"""What XGBoost takes as input, in script mode and in algorithm mode alike."""

import json
import struct
from typing import Any

import numpy as np
import scipy.sparse
import xgboost

from sagedock_contract import libsvm, media_types, model_versions
from sagedock_contract.tables import NAMES_ATTRIBUTE, CsvLayout, Features, TableError
from sagedock_serving import codecs, negotiation
from sagedock_serving.errors import HttpError


def features_of(booster: Any) -> Features:
    names = booster.feature_names or json.loads(booster.attr(NAMES_ATTRIBUTE) or "[]")
    if hasattr(booster, "num_features"):
        return Features(booster.num_features(), tuple(names))
    # A requirements file brought a version before 1.4, which makes up names if there are none.
    header = model_versions.binary_header(bytes(booster.save_raw()[:512]))
    width = struct.unpack_from("<fI", header)[1] if header else 0
    is_made_up = list(names) == [f"f{number}" for number in range(len(names))]
    return Features(width, () if is_made_up else tuple(map(str, names)))


def decode(
    body: bytes, content_type: str | None, file_layout: str | None, features: Features, as_aws: bool
) -> Any:
    """An array, or sparse rows for LIBSVM. AWS's XGBoost image takes a header for a row."""
    essence = media_types.essence(content_type or "")
    if as_aws and essence == media_types.CSV and file_layout is None:
        file_layout = CsvLayout("absent").to_header()
    if essence not in media_types.LIBSVM_TYPES:
        return codecs.decode(body, content_type, file_layout, features)
    text = negotiation.decode_text(body, negotiation.parse(content_type or ""))
    try:
        rows = libsvm.read(text.splitlines(), labelled=False)
    except TableError as error:
        raise HttpError(400, str(error)) from None
    shape = (len(rows.starts) - 1, rows.width)
    return scipy.sparse.csr_matrix((rows.values, rows.indexes, rows.starts), shape)


def to_dmatrix(rows: Any, width: int) -> Any:
    """The rows as a DMatrix. Too few columns are refused: XGBoost would take them for missing."""
    is_sparse = scipy.sparse.issparse(rows)
    rows = rows if is_sparse else np.atleast_2d(rows)
    width = width or rows.shape[-1]
    if is_sparse and rows.shape[1] < width:
        rows.resize(rows.shape[0], width)
    if rows.ndim != 2 or rows.shape[1] != width:
        raise HttpError(
            400,
            f"The model takes rows of {width} features, but the input has shape "
            f"{list(rows.shape)}. Send the features that it was trained on, without the label.",
        )
    try:
        return xgboost.DMatrix(rows)
    except ValueError as error:
        cause = str(error).partition("Stack trace")[0].strip()
        raise HttpError(400, f"XGBoost cannot read the input: {cause}") from None
