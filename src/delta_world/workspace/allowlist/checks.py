"""Hold parsed SQL against the lists of what is allowed."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from delta_world.workspace.allowlist import allowed
from delta_world.workspace.allowlist.allowed import not_allowed
from delta_world.workspace.allowlist.parsing import Allowlist, Node, Parser
from delta_world.workspace.allowlist.sizes import check_size, check_value
from delta_world.workspace.causes import MAX_NAME_BYTES
from delta_world.workspace.final_state import StatementError

_BY_PATH = "Using a path in place of a name"
_IN_WORDS = {
    "CreateFunction": "A function that is not written in SQL",
    "ExpressionWithUnresolvedIdentifier": "IDENTIFIER with anything but a string literal",
    "PlanWithUnresolvedIdentifier": "IDENTIFIER with anything but a string literal",
    "InsertIntoDir": "Writing to a directory",
    "ScriptTransformation": "TRANSFORM",
    "SetNamespaceLocation": "LOCATION",
    "SetTableLocation": "LOCATION",
    "UnresolvedPathBasedDeltaTable": _BY_PATH,
    "UnresolvedPathBasedTable": _BY_PATH,
}
_MAX_NESTING = 4
_LONGEST_NAME = MAX_NAME_BYTES - len(".db")
"""A schema's folder is its name and `.db`."""


class Checks:
    """The checks of one session. Each raises `StatementError` for what is not allowed."""

    def __init__(self, allowlist: Allowlist, session: Any) -> None:
        self._allowlist = allowlist
        self._parser = Parser(allowlist, session)

    def statement(self, sql: str, nesting: int = 0) -> list[str]:
        """Gives the kinds of its plan's nodes, the root's first."""
        return self._nodes(self._parser.plan(sql), nesting)

    def expression(self, sql: str, nesting: int = 0) -> None:
        if not allowed.QUERY_NODES.issuperset(self._nodes(self._parser.expression(sql), nesting)):
            raise not_allowed("A command inside an expression")

    def name(self, text: str) -> list[str]:
        """Gives the parts of a table's or a schema's name."""
        parts = self._parser.name(text)
        _check_name(parts)
        return parts

    def function(self, name: str) -> None:
        if name.lower() in self._allowlist.withheld_functions:
            raise not_allowed(f"The function {name.lower()}")

    def provider(self, name: str | None) -> None:
        if name is not None and name.lower() not in allowed.PROVIDERS:
            raise not_allowed(f"The format {name}")

    def options(self, pairs: Iterable[Sequence[Any]]) -> None:
        for key, value in pairs:
            if key.lower().startswith("delta."):
                self.properties([(key, value)])
            elif key.lower() not in allowed.OPTIONS:
                raise not_allowed(f"The option {key}")
            elif key.lower() in ("replacewhere", "replaceon"):
                self.expression(_text(value, key))

    def properties(self, pairs: Iterable[Sequence[Any]]) -> None:
        for spelled, value in pairs:
            key = spelled.lower()
            if key.startswith("delta.constraints."):
                self.expression(_text(value, spelled))
            elif key == "location":
                raise not_allowed("LOCATION")
            elif not (key in allowed.DELTA_PROPERTIES or self._is_harmless(key)):
                raise not_allowed(f"The property {spelled}")
            elif isinstance(value, str):
                check_value(key, value)

    def setting(self, key: str, value: str | None = None) -> None:
        if key.lower() not in allowed.SETTINGS:
            raise not_allowed(f"The setting {key}")
        if value is not None:
            check_value(key.lower(), value)

    def _is_harmless(self, key: str) -> bool:
        """A note of the agent's own, or a Delta property that does not exist, which Delta refuses in its own words."""
        if key.startswith("delta."):
            return (
                key.isascii() and key not in self._allowlist.delta_properties and not key.startswith("delta.feature.")
            )
        return re.fullmatch(r"[a-z0-9_ -]+", key) is not None and key not in allowed.RESERVED_PROPERTIES

    def _nodes(self, nodes: list[Node], nesting: int) -> list[str]:
        if nesting > _MAX_NESTING:
            raise not_allowed("SQL nested so deeply in strings")
        kinds = [node.kind for node in nodes if node.is_plan]
        for node in nodes:
            if node.kind in _IN_WORDS or (node.is_plan and node.kind not in allowed.NODES):
                raise not_allowed(_IN_WORDS.get(node.kind) or _in_words(node.kind))
        for node in nodes:
            self._fields(node)
            kinds += self._inner_sql(node, nesting + 1)
            check_size(node)
        return kinds

    def _fields(self, node: Node) -> None:
        for field, value in node.fields.items():
            match field:
                case _ if value is None or value is False:
                    pass
                case "location" | "locationUri" | "targetLocation" | "path" if isinstance(value, str):
                    raise not_allowed("LOCATION")
                case "serde" | "inputFormat" | "outputFormat" | "external":
                    raise not_allowed("An external or Hive table")
                case "isStreaming":
                    raise not_allowed("Streaming")
                case "inventoryTable" | "inventoryQuery":
                    raise not_allowed("USING INVENTORY")
                case "provider":
                    self.provider(value)
                case "options" | "writeOptions":
                    self.options(value)
                case "properties" | "tablePropertyOverrides":
                    self.properties(value)
                case "multipartIdentifier":
                    _check_name(value)
        match node.kind:
            case "UnresolvedIdentifier":
                _check_name(node["nameParts"])
            case "TableIdentifier":
                _check_name([part for part in (node["catalog"], node["database"], node["table"]) if part is not None])
            case "RenameTable":
                _check_name(node["newName"])
            case "UnresolvedFunction":
                self.function(node["nameParts"][-1])
            case "UnresolvedGenerator":
                self.function(node["name"]["funcName"])
            case "UnresolvedTableValuedFunction":
                self.function(node["name"][-1])
                if node["name"][-1].lower() == "table_changes" and node["functionArgs"]:
                    self.name(_text(node["functionArgs"][0], "table_changes"))
            case "SetCommand" | "ResetCommand":
                key = node["config"] if node.kind == "ResetCommand" else node["kv"] and node["kv"][0]
                if key in (None, "-v"):
                    raise not_allowed("Listing or resetting all settings")
                self.setting(key, node["kv"][1] if node.kind == "SetCommand" else None)

    def _inner_sql(self, node: Node, nesting: int) -> list[str]:
        """Check the SQL that a node holds as text, and give the kinds of node that it will run."""
        expressions: list[str | None] = []
        match node.kind:
            case "UnresolvedExecuteImmediate":
                # Spark pastes parameters into the text, and what it then parses is not what was checked.
                if node["args"]:
                    raise not_allowed("EXECUTE IMMEDIATE with USING")
                return self.statement(_text(node["sqlStmtStr"], "EXECUTE IMMEDIATE"), nesting)
            case "CreateUserDefinedFunction" | "CreateSQLFunctionCommand":
                expressions = [node["exprText"], node["queryText"] and f"EXISTS ({node['queryText']}\n)"]
            case "ColumnDefinition":
                expressions = [node["generationExpression"]]
            case "AlterTableAddConstraint":
                expressions = [node["expr"]]
            case "OptimizeTableCommand":
                expressions = node["userPartitionPredicates"]
            case "DeltaReorgTable":
                expressions = node["curried"][0]
        for expression in filter(None, expressions):
            self.expression(expression, nesting)
        return []


def _check_name(parts: Sequence[str]) -> None:
    """Spark and Delta read ``format.`path` `` as files, and make a table's folder from its name."""
    if any(re.search(r"[/\\:]|^\.|^_delta_log$", part, re.IGNORECASE) for part in parts):
        raise not_allowed(_BY_PATH)
    if any(len(part.encode()) > _LONGEST_NAME for part in parts):
        raise StatementError(f"[NAME_TOO_LONG] The name of a table or a schema may have {_LONGEST_NAME} characters.")


def _text(value: Node | str, user: str) -> str:
    if isinstance(value, str):
        return value
    if value.kind != "Literal" or value["dataType"].partition("(")[0] != "StringType":
        raise StatementError(f"[NOT_ALLOWED] {user} takes only a string literal in this workspace.")
    return str(value["value"])


def _in_words(kind: str) -> str:
    """`AddJarsCommand` as `ADD JARS`."""
    return " ".join(re.findall(r"[A-Z][a-z0-9]*", re.sub(r"^Unresolved|(Command|Statement)$", "", kind))).upper()
