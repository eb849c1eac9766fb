"""A channel's files as a DMatrix. In CSV and Parquet the label is the first column."""

import array
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import xgboost

from sagedock_contract import archives, libsvm, media_types, tables, text
from sagedock_contract.errors import UserError

_FORMATS = {
    **dict.fromkeys(("csv", media_types.CSV), "csv"),
    **dict.fromkeys(("libsvm", *media_types.LIBSVM_TYPES), "libsvm"),
    **dict.fromkeys(("parquet", "application/x-parquet"), "parquet"),
}
# In fewer rows, true labels could well pass for an index.
_FEWEST_COUNTED_ROWS = 20
_FEATURES = tables.Features(takes_missing=True)
_HEADER = "its first row is a header. Write it with header=False and index=False."
_first_orders: dict[frozenset[str], tuple[str, ...]] = {}
"""For each set of names that `get_dmatrix` has met, the order in which it first met them."""


class Rows(NamedTuple):
    features: Any
    """An array, or sparse rows."""
    labels: Any
    weights: Any = None
    groups: Any = None
    names: tuple[str, ...] = ()
    """The label's and then the features', if the files have names."""

    def arranged(self, names: tuple[str, ...]) -> "Rows":
        """With the label and the features in that order, if both sides have names."""
        if not (names and self.names) or names == self.names:
            return self
        try:
            order = tables.match_names(self.names, names)
            return _labelled(np.column_stack([self.labels, self.features])[:, order], names)
        except ValueError as error:
            raise UserError(f"Some files do not fit those read before them: {error}") from None

    def dealt(self, host: int, hosts: int) -> "Rows":
        """One host's share of rows that every host has. A group stays together."""
        units = np.arange(len(self.labels))
        if self.groups is not None:
            units = np.unique(self.groups, return_inverse=True)[1]
        kept = units % hosts == host
        columns = (self.features, self.labels, self.weights, self.groups)
        features, labels, weights, groups = (c if c is None else c[kept] for c in columns)
        return Rows(features, labels, weights, groups, self.names)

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
    """None if there is no data. Named columns keep the order that they had in an earlier call."""
    if is_pipe:
        raise UserError("XGBoost cannot read a channel in Pipe mode here. Use File or FastFile.")
    rows = read_rows(Path(data_path), content_type, bool(csv_weights))
    if not rows:
        return None
    # With names on the DMatrix, the script's model would refuse requests that have none.
    names = _first_orders.setdefault(frozenset(rows.names), rows.names)
    if names[:1] != rows.names[:1]:
        raise UserError(
            f"{data_path} begins with the column {rows.names[0]!r}, but earlier data with the same "
            f"columns began with {names[0]!r}. Put the same label first in each."
        )
    return rows.arranged(names).to_dmatrix()


def read_rows(path: Path, content_type: str | None, has_weights: bool) -> Rows | None:
    """From one file, or from all that are not hidden below a folder. The first sets the order."""
    parts: list[Rows] = []
    kind = get_content_type(content_type)
    for file in _files(path):
        try:
            part = _read(file, kind, has_weights, parts[0].names if parts else ())
        except ValueError as error:
            raise UserError(f"Cannot read {file} as {kind}: {error}") from None
        parts += [part] if part and len(part.labels) else []
    if not parts:
        return None
    width = max(part.features.shape[1] for part in parts)
    features, labels, weights, groups, names = zip(*(p.widened(width) for p in parts), strict=True)
    stacked = scipy.sparse.vstack(features, "csr") if kind == "libsvm" else np.vstack(features)
    return Rows(stacked, np.concatenate(labels), _joined(weights, 1), _joined(groups), names[0])


def _joined(columns: tuple[Any, ...], default: float = math.nan) -> Any:
    """One column from each file's, or None if it says nothing."""
    joined = np.empty(0) if columns[0] is None else np.concatenate(columns)
    return joined if (joined != default).any() else None


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        # Spark leaves _SUCCESS beside its data.
        for each in sorted(path.glob("[!._]*")):
            yield from _files(each)
    elif path.is_file() and path.stat().st_size:
        yield path


def _read(file: Path, kind: str, has_weights: bool, names: tuple[str, ...]) -> Rows | None:
    if archives.is_gzipped(file):
        raise ValueError("it is compressed with gzip. Unpack it.")
    if kind == "libsvm":
        return _sparse(file)
    table, names = _parquet(file, names) if kind == "parquet" else (_csv(file), ())
    # Spreadsheets write their unused rows as separators alone, and those teach nothing.
    if not len(table := table[~np.isnan(table).all(axis=1)]):
        return None
    return _labelled(table, names, has_weights and kind == "csv")


def _sparse(file: Path) -> Rows:
    rows = libsvm.read(io.StringIO(text.decode(file.read_bytes()), newline=None), labelled=True)
    shape = (len(rows.labels), rows.width)
    features = scipy.sparse.csr_matrix((rows.values, rows.indexes, rows.starts), shape)
    return Rows(features, np.array(rows.labels), np.array(rows.weights), np.array(rows.groups, int))


def _labelled(table: Any, names: tuple[str, ...], has_weights: bool = False) -> Rows:
    first, labels = 1 + has_weights, table[:, 0]
    if table.shape[1] <= first:
        raise ValueError("it has no column of features. Check its separator.")
    if np.isnan(labels).any():
        row = np.isnan(labels).argmax() + 1
        raise ValueError(f"record {row} has no label. Put the label in the first column.")
    if _counts_rows(labels):
        raise ValueError(
            "its first column only numbers the rows, like pandas' index, and would be taken for "
            "the label. Write it with index=False and the label first. If these really are "
            "the labels, use LIBSVM."
        )
    weights = table[:, 1] if has_weights else None
    return Rows(table[:, first:], labels, weights, None, names)


def _counts_rows(labels: Any) -> bool:
    """Whether they are distinct whole numbers that fill most of their range.

    That is so for an index even after its rows were shuffled, filtered or split for training.
    The index of joined frames starts again with each, so a long count from 0 is enough too.
    """
    labels = labels[: 2**23]  # float32 cannot count much further
    if len(labels) < _FEWEST_COUNTED_ROWS or not np.isfinite(labels).all():
        return False
    start = labels[:_FEWEST_COUNTED_ROWS]
    # Unlike classes that take turns, most of its values occur at most a few times.
    if (start == np.arange(len(start))).all() and len(np.unique(labels)) * 4 > len(labels):
        return True
    span = float(labels.max()) - float(labels.min()) + 1
    is_dense = 0.55 * span < len(labels) <= span
    return is_dense and not (labels % 1).any() and len(np.unique(labels)) == len(labels)


def _csv(file: Path) -> Any:
    import pyarrow.csv

    content = text.decode(file.read_bytes()).rstrip(" \r\n\x1a")
    try:
        top = tables.read(content[: content.find("\n", 2**16) + 1 or None], features=_FEATURES)
    except tables.HeaderError:
        raise ValueError(_HEADER) from None
    # On SageMaker a header would be read as a row of missing values, without a word.
    if top.header:
        raise ValueError(_HEADER)
    if not (first := next(top.records, None)):
        return np.empty((0, 1))
    nulls = set(pyarrow.csv.ConvertOptions().null_values)  # such as R's NA, which AWS takes too
    try:
        table = _plain_csv(content, first[0], top.width, top.separator, nulls)
    except pyarrow.ArrowInvalid:
        whole, values = (
            tables.read(content, tables.CsvLayout("absent"), _FEATURES),
            array.array("f"),
        )
        for row in whole.numbers(lambda c: math.nan if c.strip() in nulls else tables.number(c)):
            values.extend(row)
        table = np.array(values).reshape(-1, whole.width)
    # It stays, since another shard may have values there.
    if np.isnan(table[:, -1]).all():
        print(
            f"Each line of {file} ends with {top.separator!r}, which is read as one more feature "
            "with no values. If there is no such feature, remove that separator."
        )
    return table


def _plain_csv(content: str, line: int, width: int, separator: str, nulls: set[str]) -> Any:
    """Most files are even rows of numbers, which pyarrow reads several times as fast."""
    import pyarrow.csv

    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        io.BytesIO(content.encode()),
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=line - 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=separator),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pyarrow.float32()),
            null_values=[*nulls, *(f" {each}" for each in nulls)],
        ),
    )
    return _as_array(table)


def _parquet(file: Path, names: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
    """Its columns and their names, in the order of any that are given."""
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(file)
    # pandas stores its index as further columns, which are no features.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    table = table.drop_columns([name for name in index if isinstance(name, str)])
    if names and table.num_rows:
        table = table.select(tables.match_names(table.column_names, names))
    return _as_array(table), tuple(table.column_names)


def _as_array(table: Any) -> Any:
    values = np.empty((table.num_rows, table.num_columns), np.float32)
    for number, column in enumerate(table.columns):
        values[:, number] = column.to_numpy()
    return values
