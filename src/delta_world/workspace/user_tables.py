"""Copy a user's Delta folder, or a Parquet or CSV file, into a Delta table of the workspace's own.

The originals are only read. Episodes get links to the copy, so nothing that Spark does can reach them.
"""

import re
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from delta_world.core.errors import UserError
from delta_world.workspace.csv_table import HEADER_FIRST, read_csv
from delta_world.workspace.delta_log import DeltaLog
from delta_world.workspace.files import Listing, link_files, list_files
from delta_world.workspace.fixture import Column, Commit, Table, UserTable
from delta_world.workspace.writer import write_table

MOST_BYTES = 2 * 2**30
MOST_FILES = 20_000

_SAMPLE = "Give a sample, such as Spark writes for `CREATE TABLE sample AS SELECT * FROM big TABLESAMPLE (1 PERCENT)`."
_SQL_TYPES = {
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INT",
    "int64": "BIGINT",
    "uint8": "SMALLINT",
    "uint16": "INT",
    "uint32": "BIGINT",
    "uint64": "DECIMAL(20,0)",
    "float": "FLOAT",
    "double": "DOUBLE",
    "bool": "BOOLEAN",
    "date32[day]": "DATE",
    **dict.fromkeys(["null", "string", "large_string", "string_view"], "STRING"),
    **dict.fromkeys(["binary", "large_binary", "binary_view"], "BINARY"),
}


class Copies:
    """Each table is copied once, into a folder that `new_folder` names."""

    def __init__(self, new_folder: Callable[[], Path]) -> None:
        self._new_folder = new_folder
        self._made: dict[UserTable, tuple[Path, Listing]] = {}
        self._lock = threading.Lock()

    def link(self, table: UserTable, target: Path) -> int:
        """Give an episode the table, and say how many bytes it has."""
        with self._lock:
            if table not in self._made:
                copy_table(table, folder := self._new_folder())
                self._made[table] = folder, list_files(folder)
        folder, files = self._made[table]
        link_files(folder, files, target)
        return sum(signature[0] for signature in files.values() if signature)


def signature_of(path: Path) -> Listing:
    """What changes when the table does. Refuses one that is not there, or is too large."""
    if path.is_dir():
        if not (path / "_delta_log").is_dir():
            raise UserError(f"{path} is a folder with no _delta_log, so it is not a Delta table.")
        listing = dict(sorted(list_files(path).items()))
    elif not path.exists():
        raise UserError(f"{path} does not exist.")
    elif path.suffix.lower() in (".parquet", ".csv", ".tsv"):
        listing = {path.name: (path.stat().st_size, path.stat().st_mtime_ns)}
    else:
        raise UserError(f"{path} is not a Delta table's folder, and does not end in .parquet, .csv or .tsv.")
    sizes = [signature[0] for signature in listing.values() if signature]
    if sum(sizes) > MOST_BYTES or len(sizes) > MOST_FILES:
        raise UserError(
            f"{path} has {sum(sizes) / 2**30:.1f} GiB in {len(sizes):,} files, and a table may have"
            f" {MOST_BYTES // 2**30} GiB in {MOST_FILES:,}. {_SAMPLE}"
        )
    return listing


def copy_table(table: UserTable, folder: Path) -> None:
    try:
        if table.path.is_dir():
            _copy_delta(table.path, folder)
        else:
            data = _read_parquet(table.path) if table.path.suffix.lower() == ".parquet" else read_csv(table.path)
            write_table(_described(table, data.schema), folder, data=data)
    except (pa.ArrowException, ValueError, KeyError, PermissionError, UserError) as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise UserError(f"{table.path} cannot be loaded: {error}") from None


def _copy_delta(source: Path, folder: Path) -> None:
    log = DeltaLog(source)
    if not log.metadata:
        raise UserError("its log has neither its first commit nor a checkpoint.")
    if log.outside:
        raise UserError(f"it refers to {log.outside}, outside its folder, as a shallow clone does. Use a deep clone.")
    if not log.facts("").commits[-1].readable:
        raise UserError("some data files of its latest version are missing.")
    # With the files' times, which are the commits' too. The copy must be writable even if the original is not.
    shutil.copytree(source, folder)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)


def _read_parquet(path: Path) -> pa.Table:
    file = pq.ParquetFile(path, coerce_int96_timestamp_unit="us")
    if sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)) > MOST_BYTES:
        raise UserError(f"it unpacks to more than {MOST_BYTES // 2**30} GiB. {_SAMPLE}")
    return file.read()


def _described(table: UserTable, schema: pa.Schema) -> Table:
    names = [name.lower() for name in schema.names]
    if bad := [name for name in names if not name or names.count(name) > 1]:
        raise UserError(f"two columns are named {bad[0]!r}." if bad[0] else f"a column has no name. {HEADER_FIRST}")
    mapped = any(re.search(r"[ ,;{}()\n\t=]", name) for name in names)
    commit = Commit("create", (), properties={"delta.columnMapping.mode": "name"} if mapped else {})
    return Table(table.name, tuple(Column(field.name, _sql_type(field.type)) for field in schema), (commit,))


def _sql_type(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return _sql_type(kind.value_type)
    if pa.types.is_timestamp(kind):
        return "TIMESTAMP"
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if pa.types.is_map(kind):
        return f"MAP<{_sql_type(kind.key_type)},{_sql_type(kind.item_type)}>"
    if pa.types.is_struct(kind):
        return "STRUCT<" + ",".join(f"{field.name}:{_sql_type(field.type)}" for field in kind) + ">"
    if pa.types.is_nested(kind):
        return f"ARRAY<{_sql_type(kind.value_type)}>"
    if str(kind) not in _SQL_TYPES:
        raise UserError(f"Delta has no type for a column of {kind}. Cast it to another.")
    return _SQL_TYPES[str(kind)]
