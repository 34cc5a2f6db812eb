"""A kernel's `spark`: pyspark's own client, on a gRPC channel that hands each call to the service."""

import json
import logging
import math
import re
import threading
from collections.abc import Callable, Iterator
from datetime import date, datetime
from decimal import Decimal
from itertools import pairwise
from typing import Any

import pyspark.sql
from google.rpc import error_details_pb2, status_pb2
from pyspark.errors import AnalysisException
from pyspark.errors.exceptions.connect import convert_exception
from pyspark.sql.connect.client import ChannelBuilder
from pyspark.sql.connect.session import SparkSession

from delta_world.core.sql_lexer import tokenize
from delta_world.workspace.dialect.edits import apply, literal
from delta_world.workspace.kernel.wire import MAX_REQUEST_BYTES, Frame, Wire

_Method = Callable[..., Any]


class Channel(ChannelBuilder):
    """Both the builder and the channel that it builds. It raises no gRPC error, so pyspark retries nothing."""

    host = "workspace"

    def __init__(self, wire: Wire) -> None:
        super().__init__()
        self.lock = threading.Lock()
        self._wire = wire

    def toChannel(self) -> Any:
        return self

    def unary_stream(self, path: str, request_serializer: _Method, response_deserializer: _Method, **_: Any) -> _Method:
        def call(request: Any, **_: Any) -> Iterator[Any]:
            return map(response_deserializer, self._call(path, request_serializer(request)))

        return call

    def unary_unary(self, *arguments: Any, **keywords: Any) -> _Method:
        call = self.unary_stream(*arguments, **keywords)
        return lambda request, **_: next(call(request))

    def stream_unary(self, path: str, **_: Any) -> _Method:
        return lambda requests, **_: self._call(path, b"")

    def close(self) -> None:
        """The wire lasts as long as the kernel."""

    def _call(self, path: str, request: bytes) -> list[bytes]:
        body = path.rpartition("/")[2].encode() + b" " + request
        if len(body) > MAX_REQUEST_BYTES:
            raise AnalysisException(f"[REQUEST_TOO_LARGE] A request may hold {MAX_REQUEST_BYTES // 2**20} MiB.")
        responses = []
        with self.lock:
            self._wire.send(Frame.CALL, body)
            while (received := self._wire.receive())[0] == Frame.RESPONSE:
                responses.append(received[1])
        if received[1]:
            status, info = status_pb2.Status.FromString(received[1]), error_details_pb2.ErrorInfo()
            status.details[0].Unpack(info)
            raise convert_exception(info, status.message, None)
        return responses


class Session(SparkSession):
    def sql(self, sqlQuery: str, args: Any = None, **kwargs: Any) -> Any:
        """Parameters are bound here, so that the gateway checks the very text that Spark will parse."""
        if args:
            write = (lambda value: re.sub(r"[{}]", r"\g<0>\g<0>", _literal(value))) if kwargs else _literal
            sqlQuery = _bind(sqlQuery, args, write)
        return super().sql(sqlQuery, **kwargs)

    def stop(self) -> None:
        """The session belongs to the episode."""


def open_session(channel: Channel) -> SparkSession:
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(name).disabled = True
    spark = Session(channel)  # type: ignore[arg-type]
    spark.client.disable_reattachable_execute().set_retry_policies([])
    spark.client._plan_compression_threshold, spark.client._plan_compression_algorithm = -1, "NONE"
    SparkSession._set_default_and_active_session(spark)
    for builder in (SparkSession.Builder, pyspark.sql.SparkSession.Builder):
        builder.getOrCreate = lambda _: spark  # type: ignore[method-assign]
    return spark


def _bind(sql: str, args: dict[str, Any] | list[Any], write: Callable[[Any], str]) -> str:
    tokens = tokenize(sql)
    if isinstance(args, dict):
        edits = [
            (colon.start, name.end, args[name.text])
            for colon, name in pairwise(tokens)
            if colon.text == ":" and name.text in args and not re.match(r"[\w:`]", sql[colon.start - 1])
        ]
    else:
        marks = (token for token in tokens if token.text == "?")
        edits = [(mark.start, mark.end, value) for mark, value in zip(marks, args, strict=False)]
    return apply(sql, [(start, end, f" {write(value)} ") for start, end, value in edits])


def _literal(value: Any) -> str:
    match value:
        case None | bool() | int():
            return json.dumps(value)
        case float():
            return f"{value}D" if math.isfinite(value) else f"DOUBLE('{value}')"
        case Decimal():
            return f"{value:f}BD"
        case str():
            return literal(value)
        case bytes():
            return f"X'{value.hex()}'"
        case date():
            return f"{'TIMESTAMP' if isinstance(value, datetime) else 'DATE'} '{value}'"
        case list() | tuple():
            return f"array({', '.join(map(_literal, value))})"
    raise TypeError(f"A parameter of spark.sql cannot be a {type(value).__name__}.")
