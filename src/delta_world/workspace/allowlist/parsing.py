"""Spark's own parser, with its plans brought over as plain values."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from py4j.protocol import Py4JJavaError

from delta_world.workspace.allowlist.allowed import FUNCTIONS
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.server import SparkServer


@dataclass(eq=False)
class Node:
    """One of Spark's case classes. An option is its value or `None`, and a map is a list of pairs."""

    kind: str
    is_plan: bool
    fields: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]


class Allowlist:
    """Made once for a server, before its first session: it takes every function that is not allowed out of Spark."""

    def __init__(self, server: SparkServer) -> None:
        compiler = server.jvm.org.codehaus.janino.SimpleCompiler()
        compiler.cook(files(__package__).joinpath("Allowlist.java").read_text())
        self.java = compiler.getClassLoader().loadClass("Allowlist").newInstance()
        self.withheld_functions = {"table_changes_by_path"}
        for name in ("FunctionRegistry", "TableFunctionRegistry"):
            registry = server.scala_object(f"org.apache.spark.sql.catalyst.analysis.{name}").builtin()
            for function in set(registry.listFunction().mkString(" ").replace("`", "").split()) - FUNCTIONS:
                registry.dropFunction(server.jvm.org.apache.spark.sql.catalyst.FunctionIdentifier(function))
                self.withheld_functions.add(function)
        known = server.scala_object("org.apache.spark.sql.delta.DeltaConfigs").getAllConfigs().keys().mkString(" ")
        self.delta_properties = {f"delta.{key}" for key in known.split()}


class Parser:
    """The parser of one session. Each method raises `StatementError` if the text does not parse."""

    def __init__(self, allowlist: Allowlist, session: Any) -> None:
        allowlist.java.lock(session)
        self._java = allowlist.java
        self._parser = session.sessionState().sqlParser()

    def plan(self, sql: str) -> list[Node]:
        """Every node, the root first."""
        return _nodes(self._parse(lambda: self._java.plan(self._parser, sql)))

    def expression(self, sql: str) -> list[Node]:
        return _nodes(self._parse(lambda: self._java.expression(self._parser, sql)))

    def name(self, text: str) -> list[str]:
        return self._parse(lambda: self._parser.parseMultipartIdentifier(text).mkString("\0")).split("\0")

    def _parse(self, parse: Callable[[], str]) -> str:
        try:
            return parse()
        except Py4JJavaError as error:
            cause = error.java_exception
            raise StatementError(cause.getMessage() or cause.getClass().getSimpleName()) from None


def _nodes(text: str) -> list[Node]:
    nodes = [Node(*entry) for entry in json.loads(text)]

    def linked(value: Any) -> Any:
        if isinstance(value, list):
            return [linked(item) for item in value]
        return nodes[value["#"]] if isinstance(value, dict) else value

    for node in nodes:
        node.fields = {name: linked(value) for name, value in node.fields.items()}
    return nodes
