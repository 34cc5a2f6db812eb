"""Read a user's CSV file. A column whose values have no one sure type stays text, as it was written."""

import re
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from delta_world.core.errors import UserError

HEADER_FIRST = "The first row must name every column: remove any title or notes above it."

_SEPARATORS = ",;\t|"
_NO_CELLS = re.compile(rf'"?(sep=)?[{_SEPARATORS}"\s]*')  # Excel may start a file with `sep=;`.
_TYPES = (
    # A number with a leading zero is a code, and one of over 18 digits would lose some.
    (r"-?(0|[1-9]\d{0,17})", pa.int64()),
    (r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?|NaN|-?(?i:inf|infinity)", pa.float64()),
    (r"(?i)true|false", pa.bool_()),
    (r"\d{4}-\d\d-\d\d", pa.date32()),
    (r"\d{4}-\d\d-\d\d([ T][\d:.]+)?", pa.timestamp("us")),
    (r"\d{4}-\d\d-\d\d[ T][\d:.]+(Z|[-+][\d:]+)", pa.timestamp("us", "UTC")),
)


def read_csv(path: Path) -> pa.Table:
    """UTF-8, with a header. An empty cell is NULL, and a row of nothing but those is dropped."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = ((number, line) for number, line in enumerate(file) if not _NO_CELLS.fullmatch(line))
            skipped, header = next(lines, (0, ""))
            while file.read(2**20):
                pass
    except UnicodeDecodeError:
        raise UserError("it is not UTF-8 text. Save it as CSV UTF-8.") from None
    separators = [mark for mark in _SEPARATORS if mark in re.sub(r'"[^"]*"', "", header)] or [","]
    if len(separators) > 1:
        raise UserError(f"its header holds both {separators[0]!r} and {separators[1]!r}, so its separator is unclear.")
    reading = pyarrow.csv.ReadOptions(skip_rows=skipped)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=separators[0],
        newlines_in_values=True,
        invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
    )
    try:
        names = pyarrow.csv.open_csv(path, reading, parsing).schema.names
    except pa.ArrowInvalid as error:
        raise UserError(f"{error}. {HEADER_FIRST}") from None
    as_text = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
    )
    text = pyarrow.csv.read_csv(path, reading, parsing, as_text)
    if len(names) > 1 and all(name.startswith(" ") for name in names[1:]):  # A space is part of the separator.
        text = pa.table([pc.replace_substring_regex(column, "^ ", "") for column in text.columns], names)
    filled = pa.repeat(False, len(text))
    for column in text.columns:
        filled = pc.or_(filled, pc.is_valid(column))
    named = zip(names, text.filter(filled).columns, strict=True)
    kept = [(name.strip(), column) for name, column in named if name.strip() or column.null_count < len(column)]
    return pa.table([_typed(column, separators[0]) for _, column in kept], [name for name, _ in kept])


def _typed(column: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    """The first type that all its values have."""
    values = pc.utf8_trim_whitespace(column)
    if separator == ";":  # Where that parts cells, a comma is the decimal mark.
        if _all_match(values, r"-?\d+|-?[1-9]\d{0,2}[.,]\d{3}") and not _all_match(values, r"-?\d+"):
            return column  # It is unclear whether 1.234 is over a thousand.
        values = pc.replace_substring_regex(values, r"^(-?\d+),(\d+)$", r"\1.\2")
    for pattern, kind in _TYPES:
        if _all_match(values, pattern):
            with suppress(pa.ArrowInvalid):
                return values.cast(kind)
    return column


def _all_match(values: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, f"^({pattern})$")).as_py())
