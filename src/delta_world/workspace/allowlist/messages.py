"""Hold a Spark Connect plan against what is allowed, and pass the SQL in it through the gateway."""

from collections.abc import Iterator
from typing import Any

from delta.connect import proto as delta_proto
from pyspark.sql.connect import proto

from delta_world.workspace.allowlist.allowed import not_allowed, words
from delta_world.workspace.allowlist.parsing import Node
from delta_world.workspace.allowlist.sizes import check_partitions, check_range, check_size
from delta_world.workspace.dialect import SPARK_CATALOG
from delta_world.workspace.dialect.edits import quoted
from delta_world.workspace.fixture import CATALOG
from delta_world.workspace.gateway import Gateway

_WRITE = "input mode options partitioning_columns clustering_columns"

# For each message that has a field which is not allowed, the fields that are.
_FIELDS = {
    "spark.connect.Plan": words("root command"),
    "spark.connect.AnalyzePlanRequest": words("""
        session_id user_context client_type schema explain tree_string is_local is_streaming spark_version ddl_parse
        same_semantics persist unpersist get_storage_level json_to_ddl"""),
    "spark.connect.Command": words("""
        sql_command write_operation write_operation_v2 create_dataframe_view merge_into_table_command extension"""),
    "spark.connect.Relation": words("""
        common read project filter join set_op sort limit aggregate sql local_relation sample offset deduplicate range
        subquery_alias repartition to_df with_columns_renamed show_string drop tail with_columns hint unpivot to_schema
        repartition_by_expression as_of_join with_relations transpose unresolved_table_valued_function lateral_join
        fill_na drop_na replace summary crosstab describe cov corr approx_quantile freq_items sample_by catalog
        extension"""),
    "spark.connect.Expression": words("""
        common literal unresolved_attribute unresolved_function expression_string unresolved_star alias cast
        unresolved_regex sort_order lambda_function window unresolved_extract_value update_fields
        unresolved_named_lambda_variable call_function named_argument_expression merge_action subquery_expression"""),
    "spark.connect.Catalog": words("""
        current_database set_current_database list_databases list_tables list_functions list_columns get_database
        get_table get_function database_exists table_exists function_exists create_table drop_temp_view
        drop_global_temp_view is_cached cache_table uncache_table clear_cache refresh_table current_catalog
        set_current_catalog list_catalogs"""),
    "spark.connect.CreateTable": words("table_name source description schema options"),
    "spark.connect.DataType.UDT": words(""),
    "spark.connect.Read": words("named_table"),
    "spark.connect.SQL": words("query"),
    "spark.connect.SqlCommand": words("input"),
    "spark.connect.WriteOperation": words(f"{_WRITE} source table"),
    "spark.connect.WriteOperationV2": words(f"{_WRITE} table_name provider table_properties overwrite_condition"),
    "delta.connect.DeltaTable": words("table_or_view_name"),
    "delta.connect.DeltaRelation": words("""
        scan describe_history describe_detail restore_table delete_from_table update_table merge_into_table
        optimize_table"""),
    "delta.connect.DeltaCommand": words("vacuum_table upgrade_table_protocol create_delta_table drop_feature_support"),
    "delta.connect.CreateDeltaTable": words(
        "mode table_name comment columns partitioning_columns properties clustering_columns"
    ),
}
_EXTENSIONS = {"Relation": delta_proto.DeltaRelation, "Command": delta_proto.DeltaCommand}
_IN_WORDS = {
    **dict.fromkeys(("path", "location", "data_source", "is_delta_table"), "Using a path in place of a name"),
    **dict.fromkeys(("is_streaming", "write_stream_operation_start", "streaming_query_manager_command"), "Streaming"),
    **dict.fromkeys(
        ("common_inline_user_defined_function", "register_function", "map_partitions", "group_map", "co_group_map"),
        "Running a Python function inside Spark",
    ),
}
_MAX_DEPTH = 200


def admit_message(gateway: Gateway, message: Any, depth: int = 0) -> bool:
    """Rewrite a message, in place, into what Spark is to run, and say whether all the SQL in it only reads.

    Raises `StatementError` for what is not allowed.
    """
    if depth > _MAX_DEPTH:
        raise not_allowed("A plan this deep")
    kind, reads_only = message.DESCRIPTOR, True
    permitted = _FIELDS.get(kind.full_name)
    for field, value in message.ListFields():
        if permitted is not None and field.name not in permitted:
            raise not_allowed(_IN_WORDS.get(field.name, f"The operation {field.name}"))
        if field.name == "extension":
            reads_only &= _admit_extension(gateway, value, _EXTENSIONS[kind.name](), depth)
        elif field.message_type is None or field.message_type.GetOptions().map_entry:
            _admit_value(gateway, message, field.name, value)
        else:
            for child in [value] if hasattr(value, "ListFields") else value:
                reads_only &= admit_message(gateway, child, depth + 1)
    if isinstance(message, proto.Expression):
        check_size(_as_node(message, 4))
    elif isinstance(message, proto.Hint):
        check_size(Node("UnresolvedHint", True, {"parameters": [_as_node(value, 4) for value in message.parameters]}))
    elif isinstance(message, proto.Range):
        check_range(message.start, message.end, message.step)
    elif isinstance(message, proto.Relation):
        reads_only &= _admit_relation(gateway, message)
    return reads_only


def _admit_extension(gateway: Gateway, packed: Any, inner: Any, depth: int) -> bool:
    if not packed.Unpack(inner):
        raise not_allowed("This extension of Spark Connect")
    inner.DiscardUnknownFields()
    reads_only = admit_message(gateway, inner, depth + 1)
    packed.Pack(inner)
    return reads_only


def _admit_value(gateway: Gateway, message: Any, field: str, value: Any) -> None:
    checks, kind = gateway.checks, message.DESCRIPTOR.name
    match field:
        case "unparsed_identifier" if kind != "NamedTable":
            pass  # A column's.
        case "unparsed_identifier" | "table_name" | "target_table_name" | "table_or_view_name" | "db_name" if value:
            parts = checks.name(value)
            # Delta's own API knows the session's catalog by one name only, and its table builder by none.
            if len(parts) > (1 if field == "db_name" else 2) and parts[0].lower() == CATALOG:
                catalog = [] if kind == "CreateDeltaTable" else [SPARK_CATALOG]
                setattr(message, field, ".".join([*catalog, *map(quoted, parts[1:])]))
        case "name" if kind == "CreateDataFrameViewCommand":
            checks.name(value)
        case "function_name":
            checks.function(value.rpartition(".")[2].strip("`"))
        case "expression" | "generated_always_as":
            checks.expression(value)
        case "partition_filters":
            for condition in value:
                checks.expression(condition)
        case "source" | "provider":
            checks.provider(value)
        case "options":
            checks.options(value.items())
        case "properties" | "table_properties":
            checks.properties(value.items())
        case "num_partitions":
            check_partitions(value)


def _admit_relation(gateway: Gateway, relation: proto.Relation) -> bool:
    if relation.HasField("sql"):
        admitted = gateway.admit(relation.sql.query)
        relation.ClearField("sql")
        relation.MergeFrom(admitted.relation)
        return admitted.effect.reads_only
    if relation.with_relations.root.HasField("with_relations"):
        # Spark wants the SQL directly under the relations that it names.
        inner = proto.WithRelations()
        inner.CopyFrom(relation.with_relations.root.with_relations)
        inner.references.extend(relation.with_relations.references)
        relation.with_relations.CopyFrom(inner)
    elif relation.HasField("extension") and (masks := list(_masks(relation))):
        masked = proto.WithColumns(input=proto.Relation(extension=relation.extension), aliases=masks)
        relation.with_columns.CopyFrom(masked)
    return True


def _masks(relation: proto.Relation) -> Iterator[proto.Expression.Alias]:
    """`show()` cuts a long value short, and the renderer would not know it for a path or an id."""
    inner = delta_proto.DeltaRelation.FromString(relation.extension.value)
    masks = {"describe_detail": {"id": "<ID>", "location": "<PATH>"}, "optimize_table": {"path": "<PATH>"}}
    for column, mask in masks.get(inner.WhichOneof("relation_type"), {}).items():
        yield proto.Expression.Alias(
            expr=proto.Expression(literal=proto.Expression.Literal(string=mask)), name=[column]
        )


def _as_node(expression: proto.Expression, depth: int) -> Node:
    """As much of an expression as `check_size` reads."""
    if expression.HasField("literal") and (kind := expression.literal.WhichOneof("literal_type")):
        value = getattr(expression.literal, kind)
        return Node("Literal", False, {"value": value if isinstance(value, str | int | float) else None})
    if depth and expression.HasField("cast"):
        return _as_node(expression.cast.expr, depth - 1)
    if depth and expression.HasField("unresolved_function"):
        call = expression.unresolved_function
        arguments = [_as_node(argument, depth - 1) for argument in call.arguments[:3]]
        return Node("UnresolvedFunction", False, {"nameParts": [call.function_name], "arguments": arguments})
    return Node("Expression", False, {})
