"""pandas' and Polars' tables as plain rows. Neither library is imported."""

from typing import Any


def is_pandas(value: object) -> bool:
    """Return whether a value is of one of pandas' classes, or of a subclass."""
    return any(cls.__module__.partition(".")[0] == "pandas" for cls in type(value).__mro__)


def is_frame(value: object) -> bool:
    """Recognise a DataFrame."""
    return hasattr(type(value), "columns") and (is_pandas(value) or hasattr(value, "iter_rows"))


def is_missing(value: object) -> bool:
    """Recognise `NaT` and `NA`."""
    return type(value).__name__ in ("NaTType", "NAType")


def has_labels(series: Any) -> bool:
    """Return whether a Series has an index other than the default 0, 1, 2 and so on."""
    index = series.index
    is_default = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    return not is_default or index.name is not None or series.name in ("count", "proportion")


def cells_of(series: Any) -> list[Any]:
    """List the values of a Series or an Index, with `None` for each that pandas calls missing."""
    return [None if absent else cell for cell, absent in zip(series, series.isna(), strict=True)]


def labelled(series: Any) -> list[tuple[Any, Any]]:
    """List the labels and values of a Series."""
    return list(zip(series.index, cells_of(series), strict=True))


def rows_of(frame: Any) -> list[list[tuple[Any, Any]]]:
    """List each row's names and values. An index that is more than row numbers comes first."""
    if not is_pandas(frame):
        return [list(zip(frame.columns, row, strict=True)) for row in frame.iter_rows()]
    index = frame.index
    is_meaningful = any(name is not None for name in index.names) or index.dtype.kind not in "iu"
    if is_meaningful and not all(name in frame.columns for name in index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = [cells_of(column) for _, column in frame.items()]
    names = [_without_padding(name) for name in frame.columns]
    return [list(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def is_table(value: object) -> bool:
    """Recognise a DataFrame, a Series or an Index."""
    return is_frame(value) or (is_pandas(value) and hasattr(value, "__len__"))


def _without_padding(name: Any) -> Any:
    """Among columns of several levels, pandas pads the name of one that has fewer."""
    return tuple(level for level in name if level != "") if isinstance(name, tuple) else name
