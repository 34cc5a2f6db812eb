"""What Databricks keeps about a table in its catalog rather than in the Delta log."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from delta_world.workspace.fixture import CATALOG

COLUMN_STATISTICS = ("min", "max", "num_nulls", "distinct_count", "avg_col_len", "max_col_len")


@dataclass(frozen=True)
class Key:
    """A primary key, or with a `parent` a foreign one. Names are in lower case."""

    name: str
    columns: tuple[str, ...]
    parent: tuple[str, ...] = ()
    """A schema and a table."""
    referenced: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return "FOREIGN KEY" if self.parent else "PRIMARY KEY"

    @property
    def definition(self) -> str:
        own, theirs = (", ".join(f"`{name}`" for name in names) for names in (self.columns, self.referenced))
        parent = ".".join(f"`{part}`" for part in (CATALOG, *self.parent))
        return f"{self.kind} ({own})" + (f" REFERENCES {parent} ({theirs})" if self.parent else "")


@dataclass(frozen=True)
class Notes:
    keys: tuple[Key, ...] = ()
    statistics: str = ""
    """The table's size at its last ANALYZE."""
    columns: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    """The statistics of each analysed column, by its name in lower case."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> "Notes":
        given = json.loads(text)
        keys = (Key(key.pop("name"), **{part: tuple(names) for part, names in key.items()}) for key in given["keys"])
        return Notes(tuple(keys), given["statistics"], given["columns"])
