"""Pass a kernel's Spark Connect calls on to the server: checked, and always in the sandbox's own session."""

import json
from typing import Any

import pyarrow as pa
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from pyspark.sql.connect import proto

from delta_world.workspace.allowlist.allowed import CLIENT_SETTINGS, not_allowed
from delta_world.workspace.allowlist.messages import admit_message
from delta_world.workspace.connection import SparkError
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.render import render_text
from delta_world.workspace.sandbox import Session
from delta_world.workspace.statement import split_statements

_REQUESTS: dict[bytes, Any] = {
    b"ExecutePlan": proto.ExecutePlanRequest,
    b"AnalyzePlan": proto.AnalyzePlanRequest,
    b"Config": proto.ConfigRequest,
}
_RESULTS = ("arrow_batch", "sql_command_result", "schema")
_CLASSES = ("org.apache.spark.sql.AnalysisException",)
_PARSE_CLASSES = ("org.apache.spark.sql.catalyst.parser.ParseException", *_CLASSES)


def forward(session: Session, call: bytes, timeout_s: float) -> list[bytes]:
    """Gives the responses. Raises `StatementError` for the call's own failure, and `InfrastructureError` for ours."""
    method, _, body = call.partition(b" ")
    if method not in _REQUESTS:
        raise not_allowed(f"The request {method[:40].decode(errors='replace')}")
    try:
        request = _REQUESTS[method].FromString(body)
        request.DiscardUnknownFields()
        their_session = request.session_id
        responses = _answer(session, request, timeout_s)
    except DecodeError:
        raise StatementError("[INVALID_PLAN] The plan is too deep. Put a part of it into a temporary view.") from None
    for response in responses:
        response.session_id = their_session
        response.ClearField("server_side_session_id")
    return [response.SerializeToString() for response in responses]


def status_of(error: StatementError) -> bytes:
    """The error as pyspark wants it, to raise the class that it would with a server of its own."""
    message = render_text(str(error).strip())
    name = message[1:].partition("]")[0] if message.startswith("[") else ""
    classes = json.dumps(_PARSE_CLASSES if name.startswith("PARSE_") else _CLASSES)
    info = error_details_pb2.ErrorInfo(metadata={"classes": classes, "errorClass": name})
    if isinstance(error, SparkError):
        info.metadata.update({key: error.metadata[key] for key in ("classes", "sqlState") if key in error.metadata})
    status = status_pb2.Status(message=message)
    status.details.add().Pack(info)
    return bytes(status.SerializeToString())


def _answer(session: Session, request: Any, timeout_s: float) -> list[Any]:
    if isinstance(request, proto.ExecutePlanRequest):
        return _execute(session, request.plan, timeout_s)
    request.ClearField("client_observed_server_side_session_id")
    if isinstance(request, proto.ConfigRequest):
        _check_settings(session, request.operation)
        return [session.connection.ask("Config", request, timeout_s)]
    if not admit_message(session.gateway, request):
        raise not_allowed("Analysing a statement that writes")  # Spark would run a script, and nothing could cancel it.
    return [session.connection.ask("AnalyzePlan", request, timeout_s)]


def _execute(session: Session, plan: proto.Plan, timeout_s: float) -> list[proto.ExecutePlanResponse]:
    written = proto.Relation()
    if plan.command.sql_command.input.HasField("sql"):
        sql = plan.command.sql_command.input.sql
        if len(statements := split_statements(sql.query)) == 1:
            sql.query = statements[0].text
    written.CopyFrom(plan.command.sql_command.input)
    admit_message(session.gateway, plan)
    responses = []
    for given in session.connection.execute(plan, timeout_s):
        response = proto.ExecutePlanResponse(**{f.name: value for f, value in given.ListFields() if f.name in _RESULTS})
        if response.HasField("sql_command_result"):
            relation = response.sql_command_result.relation
            if relation.HasField("local_relation"):
                relation.local_relation.data = _masked(relation.local_relation.data)
            else:
                relation.CopyFrom(written)  # The kernel sends a query again, and it must be translated only once.
        responses.append(response)
    return responses


def _masked(stream: bytes) -> bytes:
    """A command's result, without the server's paths and ids: `show()` would cut them too short for the renderer."""
    if not stream:
        return stream
    table = pa.ipc.open_stream(stream).read_all()
    for index, field in enumerate(table.schema):
        if field.name in ("id", "location", "path", "data_type", "info_value") and pa.types.is_string(field.type):
            cells = [cell and cell.strip() and render_text(cell) for cell in table.column(index).to_pylist()]
            table = table.set_column(index, field, pa.array(cells, field.type))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _check_settings(session: Session, operation: proto.ConfigRequest.Operation) -> None:
    kind = operation.WhichOneof("op_type")
    if kind in (None, "get_all"):
        raise not_allowed("Listing all settings")
    asked = getattr(operation, kind)
    for key in [pair.key for pair in asked.pairs] if kind in ("set", "get_with_default") else asked.keys:
        if kind in ("set", "unset") or key.lower() not in CLIENT_SETTINGS:
            session.gateway.checks.setting(key)
