"""The lists of what an episode may use. Keys of options, properties and settings are in lower case."""

from importlib.resources import files

from delta_world.workspace.final_state import StatementError


def not_allowed(what: str) -> StatementError:
    return StatementError(f"[NOT_ALLOWED] {what} is not allowed in this workspace.")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _keys(prefix: str, text: str) -> frozenset[str]:
    return frozenset(f"{prefix}{key}".lower() for key in text.split())


FUNCTIONS = words(files(__package__).joinpath("functions.txt").read_text())
"""Spark's built-in functions, but for those that call Java, parse XML, read a file or size a sketch at will."""

# The kinds of node in a parsed plan, by what they can change.
QUERY_NODES = words("""
    Aggregate CollectMetrics CurrentNamespace Deduplicate Distinct Except Filter Generate GlobalLimit Intersect Join
    LateralJoin LocalLimit LocalRelation Offset OneRowRelation PipeOperator Pivot Project RelationTimeTravel
    RepartitionByExpression ResolvedInlineTable Sample Sort SubqueryAlias TimeTravel Union Unpivot
    UnresolvedFunctionName UnresolvedHaving UnresolvedHint UnresolvedIdentifier UnresolvedInlineTable
    UnresolvedNamespace UnresolvedRelation UnresolvedSubqueryColumnAliases UnresolvedTVFAliases UnresolvedTable
    UnresolvedTableOrView UnresolvedTableValuedFunction UnresolvedView UnresolvedWith WithWindowDefinition
""")
INSPECTING_NODES = words("""
    DescribeColumn DescribeDeltaDetailCommand DescribeDeltaHistory DescribeFunction DescribeNamespace
    DescribeQueryCommand DescribeRelation DescribeRelationJsonCommand ExplainCommand ShowCatalogsCommand ShowColumns
    ShowCreateTable ShowCurrentNamespaceCommand ShowFunctions ShowNamespaces ShowNamespacesCommand ShowPartitions
    ShowTableExtended ShowTablePartition ShowTableProperties ShowTables ShowTablesExtended ShowViews
""")
WRITING_NODES = words("""
    AddCheckConstraint AddColumns AddConstraint AlterColumnSyncIdentity AlterColumns AlterTableAddConstraint
    AlterTableClusterBy AlterTableDropConstraint AlterTableDropFeature AlterViewAs AlterViewSchemaBinding
    CommentOnNamespace CommentOnTable CreateNamespace CreateTable CreateTableAsSelect CreateTableLikeCommand CreateView
    DeleteFromTable DeltaReorgTable DropColumns DropConstraint DropNamespace DropTable DropView InsertIntoStatement
    MergeIntoTable OptimizeTableCommand OverwriteByExpression RenameColumn RenameTable ReplaceColumns ReplaceTable
    ReplaceTableAsSelect RestoreTableStatement SetNamespaceProperties SetTableProperties SetViewProperties TruncateTable
    UnsetNamespacePropertiesCommand UnsetTableProperties UnsetViewProperties UpdateTable VacuumTableCommand
""")
# A shallow clone is here because it points into its sandbox's folder, and a function because a fork leaves it out.
SESSION_NODES = words("""
    AnalyzeColumn AnalyzeTable CacheTable CacheTableAsSelect ClearCacheCommand CloneTableStatement
    CreateSQLFunctionCommand CreateUserDefinedFunction CreateVariable CreateViewCommand DropFunction DropFunctionCommand
    DropVariable RefreshTable ResetCommand SetCatalogAndNamespace SetCatalogCommand SetCommand SetNamespaceCommand
    SetVariable UncacheTable
""")
SCRIPT_NODES = words("""
    CompoundBody ExceptionHandler ForStatement IfElseStatement IterateStatement LeaveStatement LoopStatement
    RepeatStatement SearchedCaseStatement SimpleCaseStatement SingleStatement UnresolvedExecuteImmediate WhileStatement
""")
NODES = QUERY_NODES | INSPECTING_NODES | WRITING_NODES | SESSION_NODES | SCRIPT_NODES

PROVIDERS = words("delta parquet")

OPTIONS = _keys(
    "",
    """
    dataChange endingTimestamp endingVersion mergeSchema optimizeWrite overwriteSchema partitionOverwriteMode
    readChangeData readChangeFeed replaceWhere startingTimestamp startingVersion storageLevel timestampAsOf txnAppId
    txnVersion userMetadata versionAsOf
    """,
) | {"__required_write_privileges__"}  # The parser's own mark on the target of a write.

_FEATURES = """
    allowColumnDefaults appendOnly changeDataFeed checkConstraints clustering columnMapping deletionVectors
    domainMetadata generatedColumns identityColumns inCommitTimestamp invariants rowTracking timestampNtz typeWidening
    typeWidening-preview v2Checkpoint vacuumProtocolCheck variantType
"""
DELTA_PROPERTIES = _keys("delta.feature.", _FEATURES) | _keys(
    "delta.",
    """
    appendOnly autoOptimize autoOptimize.autoCompact autoOptimize.optimizeWrite checkpoint.writeStatsAsJson
    checkpoint.writeStatsAsStruct checkpointInterval checkpointPolicy checkpointRetentionDuration columnMapping.mode
    columnMapping.maxColumnId dataSkippingNumIndexedCols dataSkippingStatsColumns deletedFileRetentionDuration
    enableChangeDataFeed enableDeletionVectors enableExpiredLogCleanup enableInCommitTimestamps enableRowTracking
    enableTypeWidening isolationLevel logRetentionDuration minReaderVersion minWriterVersion
    setTransactionRetentionDuration
    """,
)
RESERVED_PROPERTIES = words("basepath external is_managed_location location path paths provider table_type")
"""Any other key of one plain word is the agent's own note on a table."""

SETTINGS = _keys(
    "spark.databricks.delta.",
    """
        commitInfo.userMetadata retentionDurationCheck.enabled schema.autoMerge.enabled
        properties.defaults.columnMapping.mode properties.defaults.enableChangeDataFeed
        properties.defaults.enableDeletionVectors properties.defaults.enableTypeWidening
        """,
) | _keys(
    "spark.sql.",
    """
        ansi.enabled legacy.timeParserPolicy session.timeZone sources.partitionOverwriteMode storeAssignmentPolicy
        timestampType execution.arrow.pyspark.enabled
        """,
)
"""What an episode may read and change."""

CLIENT_SETTINGS = _keys("spark.python.sql.", "dataFrameDebugging.enabled") | _keys(
    "spark.sql.",
    """
    execution.arrow.pyspark.selfDestruct.enabled execution.arrow.useLargeVarTypes
    execution.pandas.convertToArrowArraySafely execution.pandas.inferPandasDictAsMap execution.pandas.structHandlingMode
    execution.pyspark.binaryAsBytes execution.pythonUDF.arrow.enabled execution.pythonUDTF.arrow.enabled
    pyspark.inferNestedDictAsStruct.enabled pyspark.legacy.inferArrayTypeFromFirstElement.enabled
    pyspark.legacy.inferMapTypeFromFirstPair.enabled repl.eagerEval.enabled repl.eagerEval.maxNumRows
    repl.eagerEval.truncate session.localRelationBatchOfChunksSizeBytes session.localRelationCacheThreshold
    session.localRelationChunkSizeBytes session.localRelationChunkSizeRows stackTracesInDataFrameContext
    """,
)
"""What pyspark's client reads as it works."""
