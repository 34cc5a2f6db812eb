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
    AnalyzeColumn AnalyzeTable AnalyzeTables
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
    CacheTable CacheTableAsSelect ClearCacheCommand CloneTableStatement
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
    dataChange endingTimestamp endingVersion maxRecordsPerFile mergeSchema optimizeWrite overwriteSchema
    partitionOverwriteMode readChangeData readChangeFeed replaceOn replaceUsing replaceWhere startingTimestamp
    startingVersion storageLevel targetAlias timestampAsOf txnAppId txnVersion userMetadata versionAsOf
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
    columnMapping.maxColumnId dataSkippingNumIndexedCols dataSkippingStatsColumns dataSkippingStringPrefixLength
    deletedFileRetentionDuration enableChangeDataFeed enableDeletionVectors enableExpiredLogCleanup
    enableInCommitTimestamps enableRowTracking enableTypeWidening isolationLevel logRetentionDuration minReaderVersion
    minWriterVersion randomizeFilePrefixes setTransactionRetentionDuration targetFileSize tuneFileSizesForRewrites
    """,
)
RESERVED_PROPERTIES = words("basepath external is_managed_location location path paths provider table_type")
"""Any other key of one plain word is the agent's own note on a table."""

_DELTA = "spark.databricks.delta."
_DELTA_SETTINGS = """
    autoCompact.enabled autoCompact.maxFileSize autoCompact.minNumFiles changeDataFeed.timestampOutOfRange.enabled
    checkpoint.partSize clusteredTable.enableClusteringTablePreview commitInfo.userMetadata
    deltaLog.minorCompaction.useForReads merge.repartitionBeforeWrite.enabled optimize.maxFileSize optimize.minFileSize
    optimize.repartition.enabled optimizeWrite.binSize optimizeWrite.enabled optimizeWrite.maxShufflePartitions
    optimizeWrite.numShuffleBlocks replaceWhere.constraintCheck.enabled replaceWhere.dataColumns.enabled
    retentionDurationCheck.enabled schema.autoMerge.enabled vacuum.parallelDelete.enabled write.txnAppId
    write.txnVersion write.txnVersion.autoReset.enabled
"""
_SPARK_SETTINGS = """
    ansi.enabled execution.arrow.pyspark.enabled files.ignoreMissingFiles files.maxRecordsPerFile
    legacy.timeParserPolicy session.timeZone shuffle.partitions sources.partitionOverwriteMode storeAssignmentPolicy
    timestampType
"""
SETTINGS = (
    _keys(_DELTA, _DELTA_SETTINGS)
    | _keys("spark.sql.", _SPARK_SETTINGS)
    | {key.replace("delta.", f"{_DELTA}properties.defaults.", 1) for key in DELTA_PROPERTIES}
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
