"""What Databricks does and open-source Delta does not, where no rewriting of SQL reaches. See `Databricks.java`."""

from delta_world.workspace.patches import Patch

_DELTA = "org.apache.spark.sql.delta"
_CATALYST = "org.apache.spark.sql.catalyst"
_MERGE = f"{_DELTA}.commands.merge.ClassicMergeExecutor"

DEEP_CLONE = "delta_world.deepClone"
"""While a session has this setting, its SHALLOW CLONE is a deep one."""
STATISTICS_MODE = "delta_statistics"
"""`GENERATE` in this mode computes the statistics of a table's files again."""

_FILES = "$_ = Databricks.filesOf($0, $1);"
_ONLY_FIX_THE_TIME = f"""
if (this instanceof {_CATALYST}.optimizer.Optimizer && Databricks.holdsSubqueries($1)) {{
    return {_CATALYST}.optimizer.ComputeCurrentTime$.MODULE$.apply(({_CATALYST}.plans.logical.LogicalPlan) $1);
}}
"""
_SUBQUERIES = (
    Patch(f"{_CATALYST}.rules.RuleExecutor", "executeAndTrack", _ONLY_FIX_THE_TIME),
    Patch(f"{_DELTA}.PreprocessTableDelete$$anonfun$apply$1", "applyOrElse", "$_ = false;", call="hasSubquery"),
    Patch(f"{_DELTA}.PreprocessTableUpdate$$anonfun$apply$1", "applyOrElse", "$_ = false;", call="hasSubquery"),
    Patch(f"{_DELTA}.commands.DeleteCommand", "performDelete", _FILES, call="select"),
    Patch(
        f"{_DELTA}.commands.UpdateCommand",
        "performUpdate",
        _FILES,
        call="select",
        interface=f"{_CATALYST}.plans.logical.SupportsSubquery",
    ),
    Patch(
        f"{_DELTA}.commands.UpdateCommand$",
        "withUpdatedColumns",
        "if ($5) { $4 = Databricks.withSubqueryColumns($4, $2); $2 = Databricks.readingSubqueryColumns($2); }",
    ),
)

_THIS_MERGE = f"({_DELTA}.commands.MergeIntoCommandBase) $this"
_JOIN = f"$_ = Databricks.mergeJoin({_THIS_MERGE}, $0, $1, $2, $3);"
_KEEP_COLUMNS = f"if (Databricks.mayMatchIdly({_THIS_MERGE})) $4 = scala.collection.immutable.Nil$.MODULE$;"
_MERGE_MATCHES = (
    Patch(_MERGE, "findTouchedFiles", _KEEP_COLUMNS + "$_ = $proceed($$);", call="buildTargetPlanWithFiles"),
    Patch(_MERGE, "findTouchedFiles", _JOIN, call="join"),
    Patch(_MERGE, "writeAllChanges", _JOIN, call="join"),
)

_CLONES = (
    # Delta counts the files of a table that a clone replaces, and refuses if there are any.
    Patch(f"{_DELTA}.commands.CloneTableBase", "handleClone", "$_ = 0L;", call="count"),
    Patch(
        f"{_DELTA}.commands.CloneTableBase", "handleClone", "$_ = Databricks.commitClone($0, $$);", call="commitLarge"
    ),
)

_STATISTICS = f"""
if (modeName().equals("{STATISTICS_MODE}")) {{
    Databricks.computeStatistics(getDeltaTable(child(), "ANALYZE"));
    return scala.collection.immutable.Nil$.MODULE$;
}}
"""

_EXTRACT = f"{_CATALYST}.expressions.SemiStructuredExtract"
_JSON_PATH = f"""
if ($1 instanceof {_EXTRACT} && (({_EXTRACT}) $1).child().resolved() && !Databricks.isSparksOwn(({_EXTRACT}) $1)) {{
    return Databricks.jsonPath(({_EXTRACT}) $1);
}}
"""

# Delta takes any full overwrite for a replaced table, and so drops the clustering keys.
_KEEP_CLUSTERING = "$_ = $proceed($1, $2, $3 && ($4.isDefined() || $0.canOverwriteSchema()), $4);"

# Spark resolves a name once in a statement, whatever its options, and so takes a table for its own change feed.
_FORGET_RELATIONS = "if (!$1.clearWritePrivileges().options().isEmpty()) relationCache().clear();"
_RESOLUTION = f"{_CATALYST}.analysis.RelationResolution"

LIKE_DATABRICKS = (
    *_SUBQUERIES,
    *_MERGE_MATCHES,
    *_CLONES,
    Patch(_RESOLUTION, "resolveRelation", _FORGET_RELATIONS),
    Patch(_RESOLUTION, "resolveRelation", _FORGET_RELATIONS + "$_ = $_;"),
    Patch(
        f"{_DELTA}.commands.WriteIntoDelta", "writeAndReturnCommitData", _KEEP_CLUSTERING, call="getNewDomainMetadata"
    ),
    Patch(f"{_DELTA}.commands.DeltaGenerateCommand", "run", _STATISTICS),
    Patch(f"{_DELTA}.commands.OptimizeExecutor", "<init>", "$7 = Databricks.withTargetFileSize($7, $2);"),
    Patch(f"{_CATALYST}.expressions.ExtractSemiStructuredFields$$anonfun$apply$2", "applyOrElse", _JSON_PATH),
)
