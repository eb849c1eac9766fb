"""A channel's files as a DMatrix. In CSV and Parquet the label is the first column."""

import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import xgboost

from sagedock_contract import libsvm, media_types, tables, text
from sagedock_contract.errors import UserError

_FORMATS = {
    **dict.fromkeys(("csv", media_types.CSV), "csv"),
    **dict.fromkeys(("libsvm", *media_types.LIBSVM_TYPES), "libsvm"),
    **dict.fromkeys(("parquet", "application/x-parquet"), "parquet"),
}


class Rows(NamedTuple):
    features: Any
    """An array, or sparse rows."""
    labels: Any
    weights: Any = None
    groups: Any = None

    def widened(self, width: int) -> "Rows":
        """Sparse rows have only as many columns as their largest index shows."""
        if scipy.sparse.issparse(self.features):
            self.features.resize(len(self.labels), width)
        elif self.features.shape[1] != width:
            raise UserError(
                f"Some files have {self.features.shape[1]} features, and others {width}. "
                "Give every file the same columns."
            )
        return self

    def to_dmatrix(self) -> Any:
        return xgboost.DMatrix(self.features, self.labels, weight=self.weights, qid=self.groups)


def get_content_type(content_type_cfg_val: str | None) -> str:
    """csv, libsvm or parquet."""
    essence = media_types.essence(content_type_cfg_val or "libsvm")
    if essence not in _FORMATS:
        raise UserError(
            f"Cannot read {essence}. Use text/csv, text/libsvm or application/x-parquet."
        )
    return _FORMATS[essence]


def get_dmatrix(
    data_path: str, content_type: str, csv_weights: int = 0, is_pipe: bool = False
) -> Any:
    """None if there is no data."""
    if is_pipe:
        raise UserError("XGBoost cannot read a channel in Pipe mode here. Use File or FastFile.")
    rows = read_rows(Path(data_path), content_type, bool(csv_weights))
    return rows and rows.to_dmatrix()


def read_rows(path: Path, content_type: str | None, has_weights: bool) -> Rows | None:
    """From one file, or from all that are not hidden below a folder."""
    parts, kind = [], get_content_type(content_type)
    for file in _files(path):
        try:
            part = _sparse(file) if kind == "libsvm" else _dense(file, kind, has_weights)
        except ValueError as error:
            raise UserError(f"Cannot read {file} as {kind}: {error}") from None
        parts += [part] if part and len(part.labels) else []
    if not parts:
        return None
    width = max(part.features.shape[1] for part in parts)
    features, *columns = zip(*(part.widened(width) for part in parts), strict=True)
    stacked = scipy.sparse.vstack(features, "csr") if kind == "libsvm" else np.vstack(features)
    labels, weights, groups = map(np.concatenate, columns)
    is_weighted = (weights != 1).any()
    return Rows(stacked, labels, weights if is_weighted else None, groups if groups.size else None)


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        # Spark leaves _SUCCESS beside its data.
        for each in sorted(path.glob("[!._]*")):
            yield from _files(each)
    elif path.is_file() and path.stat().st_size:
        yield path


def _sparse(file: Path) -> Rows:
    rows = libsvm.read(io.StringIO(text.decode(file.read_bytes()), newline=None), labelled=True)
    shape = (len(rows.labels), rows.width)
    features = scipy.sparse.csr_matrix((rows.values, rows.indexes, rows.starts), shape)
    return Rows(features, np.array(rows.labels), np.array(rows.weights), np.array(rows.groups, int))


def _dense(file: Path, kind: str, has_weights: bool) -> Rows | None:
    table = _csv(file) if kind == "csv" else _parquet(file)
    # Spreadsheets write their unused rows as separators alone.
    if not len(table := table[~np.isnan(table).all(axis=1)]):
        return None
    first = 2 if has_weights and kind == "csv" else 1
    if table.shape[1] <= first:
        raise ValueError("it has no column of features. Check its separator.")
    if np.isnan(table[:, 0]).any():
        row = np.isnan(table[:, 0]).argmax() + 1
        raise ValueError(f"record {row} has no label. Put the label in the first column.")
    weights = table[:, 1] if first == 2 else np.ones(len(table))
    return Rows(table[:, first:], table[:, 0], weights, np.empty(0, int))


def _csv(file: Path) -> Any:
    import pyarrow.csv

    content = text.decode(file.read_bytes()).rstrip(" \r\n\x1a")
    separator = tables.find_separator(io.StringIO(content[: 2**20], newline=""))
    top = list(itertools.islice(tables.rows(io.StringIO(content, newline=""), separator), 2))
    if not top:
        return np.empty((0, 1))
    # On SageMaker a header would be read as a row of missing values, without a word.
    if (header := tables.judge_header(top)) == "present" or (
        header == "doubtful" and top[0].cells[2:]
    ):
        raise ValueError("its first row is a header. Write it with header=False and index=False.")
    names = [str(number) for number in range(len(top[0].cells))]
    reading = pyarrow.csv.ReadOptions(
        column_names=names, skip_rows=top[0].line - 1, use_threads=False
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=separator, invalid_row_handler=lambda row: "error" if row.text.strip() else "skip"
    )
    converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.float32()))
    converting.null_values += [f" {each}" for each in converting.null_values]
    try:
        table = pyarrow.csv.read_csv(io.BytesIO(content.encode()), reading, parsing, converting)
    except pyarrow.ArrowInvalid as error:
        fix = "Write only rows of plain numbers, such as -1200.5, and leave missing values empty."
        raise ValueError(f"{error}. {fix}") from None
    # It stays, since another shard may have values there.
    if table.columns[-1].null_count == table.num_rows:
        print(
            f"Each line of {file} ends with {separator!r}, which is read as one more feature "
            "with no values. If there is no such feature, remove that separator."
        )
    return _as_array(table)


def _parquet(file: Path) -> Any:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(file)
    # pandas stores its index as further columns, which are no features.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return _as_array(table.drop_columns([name for name in index if isinstance(name, str)]))


def _as_array(table: Any) -> Any:
    array = np.empty((table.num_rows, table.num_columns), np.float32)
    for number, column in enumerate(table.columns):
        array[:, number] = column.to_numpy()
    return array
