"""Pass a kernel's Spark Connect calls on to the server: checked, and always in the sandbox's own session."""

import json
from copy import deepcopy
from typing import Any, cast

import pyarrow as pa
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from pyspark.sql.connect import proto

from delta_world.workspace.allowlist.allowed import CLIENT_SETTINGS, not_allowed
from delta_world.workspace.allowlist.messages import admit_message
from delta_world.workspace.commands import Command, recognise
from delta_world.workspace.connection import SparkError
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.gateway import Admitted, Effect
from delta_world.workspace.render import render_text
from delta_world.workspace.session import Session
from delta_world.workspace.statement import split_statements

_REQUESTS: dict[bytes, Any] = {
    b"ExecutePlan": proto.ExecutePlanRequest,
    b"AnalyzePlan": proto.AnalyzePlanRequest,
    b"Config": proto.ConfigRequest,
}
_RESULTS = ("arrow_batch", "sql_command_result", "schema")
_MASKED_COLUMNS = ("id", "location", "path", "data_type", "info_value", "database_description_value")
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
    if (sql := _sql_of(plan)) is not None:
        if len(statements := split_statements(sql.query)) == 1:
            sql.query = statements[0].text
        if command := recognise(sql.query):
            return [_perform(session, plan, command, timeout_s)]
    written.CopyFrom(plan.command.sql_command.input)
    admit_message(session.gateway, plan)
    responses = []
    for given in session.connection.execute(plan, timeout_s):
        response = proto.ExecutePlanResponse(**{f.name: value for f, value in given.ListFields() if f.name in _RESULTS})
        if response.HasField("sql_command_result"):
            relation = response.sql_command_result.relation
            if relation.HasField("local_relation"):
                if stream := relation.local_relation.data:
                    relation.local_relation.data = _masked(pa.ipc.open_stream(stream).read_all())
            else:
                relation.CopyFrom(written)  # The kernel sends a query again, and it must be translated only once.
        responses.append(response)
    return responses


def _sql_of(plan: proto.Plan) -> proto.SQL | None:
    """The statement of a `spark.sql` call, which may come with DataFrames that it names."""
    relation = plan.command.sql_command.input
    relation = relation.with_relations.root if relation.HasField("with_relations") else relation
    return relation.sql if relation.HasField("sql") else None


def _perform(session: Session, plan: proto.Plan, command: Command, timeout_s: float) -> proto.ExecutePlanResponse:
    def admit(sql: str) -> Admitted:
        other = deepcopy(plan)
        cast(proto.SQL, _sql_of(other)).query = sql
        admit_message(session.gateway, other)
        return Admitted(other.command.sql_command.input, Effect.SESSION, describes=True)

    response = proto.ExecutePlanResponse()
    result = session.perform(command, admit(command.sql), admit, timeout_s)
    response.sql_command_result.relation.local_relation.data = _masked(result)
    return response


def _masked(table: pa.Table) -> bytes:
    """A command's result, without the server's paths and ids: `show()` would cut them too short for the renderer."""
    for index, field in enumerate(table.schema):
        if field.name in _MASKED_COLUMNS and pa.types.is_string(field.type):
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
    values = {pair.key: pair.value for pair in asked.pairs} if kind == "set" else {}
    for key in [pair.key for pair in asked.pairs] if kind in ("set", "get_with_default") else asked.keys:
        if kind in ("set", "unset") or key.lower() not in CLIENT_SETTINGS:
            session.gateway.checks.setting(key, values.get(key))
