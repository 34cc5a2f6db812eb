"""How the Spark server is configured, by profile."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from delta_world.workspace.dialect.patches import LIKE_DATABRICKS
from delta_world.workspace.patches import REPEATABLE, SHORTCUTS, Patch

_OPENED_PACKAGES = (
    "java.lang java.lang.invoke java.lang.reflect java.io java.net java.nio java.util java.util.concurrent "
    "java.util.concurrent.atomic jdk.internal.ref sun.nio.ch sun.nio.cs sun.security.action sun.util.calendar"
)

_JAVA_OPTIONS = (
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES.split()),
    "-Djdk.reflect.useDirectMethodHandle=false",
    "-Dio.netty.tryReflectionSetAccessible=true",
    "-Duser.timezone=UTC",
    "-Dfile.encoding=UTF-8",
    "-Duser.language=en",
    "-Duser.country=US",
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",
    "-XX:+DisplayVMOutputToStderr",
    "-Xss4m",
)

_FAST_JAVA_OPTIONS = (
    "-XX:+UseParallelGC",
    # Checking Spark's own classes is a good part of its start, and an agent can load none of its own.
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
)

# The work is planning, spread over a great deal of code, so the optimizing compiler takes long to repay its cost.
_QUICK_COMPILER = ("-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m")
_OPTIMIZING_COMPILER = ("-XX:ReservedCodeCacheSize=512m",)

_DELTA = "spark.databricks.delta."

_SERVER = {
    "spark.app.name": "delta-world",
    "spark.master": "local[8]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    # Or a stack overflow in one task, as a regular expression can cause, would end the server.
    "spark.executor.killOnFatalError.depth": "0",
    "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.connect.grpc.binding.port": "0",
    "spark.connect.extensions.relation.classes": "org.apache.spark.sql.connect.delta.DeltaRelationPlugin",
    "spark.connect.extensions.command.classes": "org.apache.spark.sql.connect.delta.DeltaCommandPlugin",
    # Sessions are closed by their owner, however long a person takes over an episode.
    "spark.connect.session.manager.defaultSessionTimeout": "-1",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.catalogImplementation": "in-memory",
    "spark.sql.connect.serverStacktrace.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.artifact.isolation.alwaysApplyClassloader": "false",
    # `${...}` in a statement would read the server's settings and environment.
    "spark.sql.variable.substitute": "false",
    # A path that a plan cuts short could not be recognised and masked.
    "spark.sql.maxMetadataStringLength": "10000",
}

_LIKE_DATABRICKS = {
    "spark.sql.sources.default": "delta",
    "spark.sql.session.timeZone": "UTC",
    # The headers of SHOW TABLES, SHOW SCHEMAS and DESCRIBE SCHEMA.
    "spark.sql.legacy.keepCommandOutputSchema": "true",
    # Tables here are tiny, so files must be too, or clustering would leave one file and nothing to skip.
    _DELTA + "optimize.maxFileSize": "40000",
}

_REPEATABLE = {
    "spark.databricks.io.skipping.mdc.addNoise": "false",
    "spark.sql.execution.rangeExchange.sampleSizePerPartition": "1000000",
    _DELTA + "autoCompact.earlySkipPartitionTable.enabled": "false",
    _DELTA + "autoCompact.modifiedPartitionsOnly.enabled": "false",
    # A fixture's commits have fixed dates, and must not expire as the real date moves on.
    _DELTA + "vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
}

_STUDY = {
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.shuffle.partitions": "1",
    "spark.default.parallelism": "1",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.hadoop.fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
    "spark.delta.logStore.class": "io.delta.storage.LocalLogStore",
    _DELTA + "snapshotPartitions": "1",
}

# Turning `stats.skipping` off would save more, but Delta then cannot read a table with deletion vectors.
_FAST = {
    "spark.hadoop.fs.file.impl": "com.globalmentor.apache.hadoop.fs.NakedLocalFileSystem",
    # Delta writes each commit's checksum with this class. The default starts a dozen processes, `readlink` and `chmod`.
    "spark.sql.streaming.checkpointFileManagerClass": (
        "org.apache.spark.sql.execution.streaming.checkpointing.FileSystemBasedCheckpointFileManager"
    ),
    "spark.sql.codegen.cache.maxEntries": "1000",
    "spark.sql.ui.explainMode": "simple",
    "spark.buffer.pageSize": "1m",
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",
    "spark.shuffle.checksum.enabled": "false",
    _DELTA + "fileSizeHistogramMetrics.enabled": "false",
}

_BOUNDED = {
    # Shuffle files are deleted only after a full collection.
    "spark.cleaner.periodicGC.interval": "30s",
    _DELTA + "delta.log.cacheSize": "256",
    "spark.sql.ui.retainedExecutions": "4",
    "spark.ui.retainedJobs": "16",
    "spark.ui.retainedStages": "16",
    "spark.ui.retainedTasks": "64",
    "spark.sql.connect.ui.retainedSessions": "4",
    "spark.sql.connect.ui.retainedStatements": "4",
    "spark.driver.maxResultSize": "128m",
}

_SHARED = _SERVER | _LIKE_DATABRICKS | _REPEATABLE | _BOUNDED | _STUDY


@dataclass(frozen=True)
class Profile:
    java_options: tuple[str, ...]
    conf: Mapping[str, str]
    patches: tuple[Patch, ...]
    emptied_resources: tuple[str, ...] = ()
    """Files of Hadoop defaults that nothing here reads, and that every task would get a copy of."""


PROFILES = {
    "study": Profile(_JAVA_OPTIONS, _SHARED, REPEATABLE + LIKE_DATABRICKS),
    "fast": Profile(
        _JAVA_OPTIONS + _FAST_JAVA_OPTIONS + _QUICK_COMPILER,
        _SHARED | _FAST,
        REPEATABLE + LIKE_DATABRICKS + SHORTCUTS,
        ("mapred-default.xml", "yarn-default.xml"),
    ),
}
PROFILES["long"] = replace(PROFILES["fast"], java_options=_JAVA_OPTIONS + _FAST_JAVA_OPTIONS + _OPTIMIZING_COMPILER)
