"""Run a statement in one Spark Connect session and fetch its result."""

import json
import re
import threading
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import grpc
import pyarrow as pa
from google.rpc import error_details_pb2
from grpc_status import rpc_status
from pyspark.sql.connect import proto
from pyspark.sql.types import VariantVal

from delta_world.core.errors import InfrastructureError
from delta_world.workspace.allowlist.disk import DiskQuota
from delta_world.workspace.allowlist.parsing import Allowlist
from delta_world.workspace.causes import Cause, our_failure
from delta_world.workspace.files import check_writable
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.gateway import Admitted, Effect
from delta_world.workspace.server import USER, SparkServer

MAX_RESULT_ROWS = 200_000
MAX_RESULT_BYTES = 64 * 2**20

_STUCK_AFTER_S = 300
_TOO_LARGE = f"[RESULT_TOO_LARGE] The result is over {MAX_RESULT_ROWS} rows or {MAX_RESULT_BYTES // 2**20} MiB."
_TOO_DEEP = "[NESTED_TOO_DEEPLY] A query, a type or a regular expression's match is nested too deeply."
_SIGNS_OF_DEPTH = (
    # Spark gives only the message of an error that Scala calls fatal, and a stack overflow has none.
    (grpc.StatusCode.UNKNOWN, ""),
    # Protobuf reads a result's schema to a depth of 100.
    (grpc.StatusCode.INTERNAL, "Exception deserializing response!"),
)
_SERVER_STOPPED = re.compile(r"Cannot call methods on a stopped|Job \d+ cancelled because SparkContext")
_OUT_OF_RESOURCES = "53"
_UNSHOWABLE = (pa.ArrowException, OSError, OverflowError, ValueError, TypeError, KeyError)
# These say only that a task failed, and not why.
_WRAPPERS = ("TASK_WRITE_FAILED", "FAILED_READ_FILE.NO_HINT")


class LimitExceeded(StatementError):
    """A call ran past its time or its size. The agent is told, but the result is never remembered."""

    repeatable = False


class SparkError(StatementError):
    """Spark's own error, with what a client needs to raise it as the right class."""

    def __init__(self, message: str, metadata: Mapping[str, str]) -> None:
        super().__init__(message)
        self.metadata = metadata
        self.repeatable = not metadata.get("errorClass", "INTERNAL_ERROR").startswith("INTERNAL_ERROR")


@dataclass(frozen=True)
class Result:
    columns: list[str]
    rows: list[tuple[Any, ...]]


class Connection:
    """Speaks the protocol itself: pyspark's client takes several round trips a statement and logs every error."""

    def __init__(
        self, server: SparkServer, allowlist: Allowlist, holder: Any, session_id: str, quota: DiskQuota
    ) -> None:
        self._allowlist = allowlist
        self._holder = holder
        self._charged = threading.local()
        self._quota = quota
        self._server = server
        self._session_id = session_id

    @property
    def charged_s(self) -> float:
        """The time that this thread's requests have been charged so far."""
        return getattr(self._charged, "s", 0.0)

    def fetch(self, statement: Admitted, timeout_s: float) -> pa.Table:
        """Raises `StatementError` for the statement's own failure, and `InfrastructureError` for ours."""
        relation = statement.relation
        if statement.effect is not Effect.QUERY:
            command = proto.Command(sql_command=proto.SqlCommand(input=relation))
            responses = self.execute(proto.Plan(command=command), timeout_s)
            relation = next(r.sql_command_result.relation for r in responses if r.HasField("sql_command_result"))
            if relation.HasField("local_relation"):
                return _table([relation.local_relation.data])
        return _table([r.arrow_batch.data for r in self.execute(proto.Plan(root=relation), timeout_s)])

    def interrupt(self, operation_id: str | None = None) -> None:
        """Cancel one operation, or else all that the session is running."""
        types = proto.InterruptRequest
        request = proto.InterruptRequest(
            session_id=self._session_id,
            user_context=proto.UserContext(user_id=USER),
            interrupt_type=types.INTERRUPT_TYPE_OPERATION_ID if operation_id else types.INTERRUPT_TYPE_ALL,
        )
        if operation_id:
            request.operation_id = operation_id
        try:
            self._server.stub.Interrupt(request, metadata=self._server.credentials, timeout=30)
        except grpc.RpcError as error:
            raise InfrastructureError(f"The Spark server does not answer: {error.details()}") from error

    def ask(self, method: str, request: Any, timeout_s: float) -> Any:
        """Send a request that has one response, in this session whichever it names."""
        request.session_id = self._session_id
        request.user_context.CopyFrom(proto.UserContext(user_id=USER))
        call = getattr(self._server.stub, method).future(
            request, metadata=self._server.credentials, timeout=_STUCK_AFTER_S + 20 * timeout_s
        )
        with self._server.clock.allow(timeout_s, call.cancel) as allowance:
            try:
                return call.result()
            except grpc.FutureCancelledError:
                raise LimitExceeded(timed_out(timeout_s)) from None
            except grpc.RpcError as error:
                raise self._failure(error) from None
            finally:
                self._charged.s = self.charged_s + timeout_s - allowance.left_s

    def execute(self, plan: proto.Plan, timeout_s: float) -> list[proto.ExecutePlanResponse]:
        """The plan must have passed the gateway."""
        start = time.time()
        operation, user = str(uuid.uuid4()), proto.UserContext(user_id=USER)
        request = proto.ExecutePlanRequest(
            session_id=self._session_id, user_context=user, operation_id=operation, plan=plan
        )
        stream = self._server.stub.ExecutePlan(
            request, metadata=self._server.credentials, timeout=_STUCK_AFTER_S + 20 * timeout_s
        )
        responses, rows, size = [], 0, 0
        limit = _TOO_LARGE
        try:
            with (
                self._server.clock.allow(timeout_s, stream.cancel) as allowance,
                self._quota.watching(stream.cancel) as disk_full,
            ):
                for response in stream:
                    responses.append(response)
                    rows += response.arrow_batch.row_count
                    size += response.ByteSize()
                    if rows > MAX_RESULT_ROWS or size > MAX_RESULT_BYTES:
                        break
                else:
                    return responses
        except grpc.RpcError as error:
            if allowance.spent:
                limit = timed_out(timeout_s)
            elif disk_full.is_set():
                limit = f"[DISK_LIMIT] The call was cancelled: the tables may take {self._quota.megabytes} MiB in all."
            elif error.code() is not grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise self._failure(error) from None
        finally:
            self._charged.s = self.charged_s + timeout_s - allowance.left_s
        stream.cancel()
        self.interrupt(operation)
        if disk_full.is_set():
            self._quota.undo_since(start)
        raise LimitExceeded(limit)

    def _failure(self, error: grpc.RpcError) -> Exception:
        message = (error.details() or "").strip()
        if (error.code(), message) in _SIGNS_OF_DEPTH:
            return LimitExceeded(_TOO_DEEP)
        if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
            return LimitExceeded(_TOO_LARGE)
        status = rpc_status.from_call(error)
        info = error_details_pb2.ErrorInfo()
        from_spark = status is not None and any(detail.Unpack(info) for detail in status.details)
        error_class, state = info.metadata.get("errorClass", ""), info.metadata.get("sqlState", "")
        # A message can quote the agent, so only its start, its class and its type prove anything.
        stopped = _SERVER_STOPPED.match(message) and not error_class
        if not from_spark or stopped or error_class.startswith("INVALID_HANDLE"):
            return InfrastructureError(f"The Spark server failed: {error.code().name}: {message[:300]}")
        causes = [
            Cause(*c) for c in json.loads(self._allowlist.java.causes(self._holder, info.metadata.get("errorId", "")))
        ]
        if failure := our_failure(causes, self._quota.folder):
            return InfrastructureError(f"The Spark server could not read, write or load a file: {failure[:300]}")
        check_writable(self._quota.folder.parent)
        if any("java.lang.StackOverflowError" in cause.types for cause in causes):
            return LimitExceeded(_TOO_DEEP)
        reason = info.reason
        if error_class.startswith(_WRAPPERS) and causes:
            cause = next((c for c in causes if not c.error_class.startswith(_WRAPPERS)), causes[-1])
            message, state, reason = cause.message, cause.sql_state, cause.types[0]
        if state.startswith(_OUT_OF_RESOURCES):
            return LimitExceeded(message)
        named = message if message.startswith("[") else f"[{reason.rpartition('.')[2]}] {message}"
        return SparkError(named, dict(info.metadata))


def timed_out(timeout_s: float) -> str:
    return f"[TIMEOUT] The call was cancelled after {timeout_s:g} seconds."


def decode(table: pa.Table) -> Result:
    try:
        columns = [column.to_pylist(maps_as_pydicts="lossy") for column in table.columns]
        columns = [_with_variants(c) if _has_variant(f) else c for f, c in zip(table.schema, columns, strict=True)]
    except _UNSHOWABLE as error:
        raise _unsupported(error) from None
    return Result(table.column_names, list(zip(*columns, strict=True)))


def _has_variant(field: pa.Field) -> bool:
    children = (field.type.field(index) for index in range(field.type.num_fields))
    return b"variant" in (field.metadata or {}) or any(map(_has_variant, children))


def _with_variants(cell: Any) -> Any:
    """With each VARIANT, which Arrow has as a struct of two byte strings, as JSON."""
    if isinstance(cell, list):
        return list(map(_with_variants, cell))
    if not isinstance(cell, dict):
        return cell
    if cell.keys() == {"value", "metadata"} and all(isinstance(part, bytes) for part in cell.values()):
        return VariantVal(cell["value"], cell["metadata"]).toJson()
    return {key: _with_variants(item) for key, item in cell.items()}


def _table(streams: list[bytes]) -> pa.Table:
    try:
        tables = [pa.ipc.open_stream(stream).read_all() for stream in streams if stream]
        return pa.concat_tables(tables) if tables else pa.table({})
    except _UNSHOWABLE as error:
        raise _unsupported(error) from None


def _unsupported(error: Exception) -> StatementError:
    return StatementError(f"[UNSUPPORTED_RESULT] A value cannot be shown: {error}. Cast it to STRING.")
