"""How the Spark server is configured."""

_OPENED_PACKAGES = (
    "java.lang java.lang.invoke java.lang.reflect java.io java.net java.nio java.util java.util.concurrent "
    "java.util.concurrent.atomic jdk.internal.ref sun.nio.ch sun.nio.cs sun.security.action sun.util.calendar"
)

JAVA_OPTIONS = (
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES.split()),
    "-Djdk.reflect.useDirectMethodHandle=false",
    "-Dio.netty.tryReflectionSetAccessible=true",
    "-Duser.timezone=UTC",
    "-Dfile.encoding=UTF-8",
    "-Duser.language=en",
    "-Duser.country=US",
    # The work is planning, spread over a great deal of code: the optimizing compiler costs more than it returns.
    "-XX:TieredStopAtLevel=1",
    "-XX:ReservedCodeCacheSize=256m",
    "-XX:+UseParallelGC",
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",
    "-Xss4m",
)

_DELTA = "spark.databricks.delta."

_SERVER = {
    "spark.app.name": "delta-world",
    "spark.master": "local[8]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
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
    # `${...}` in a statement would read the server's settings and environment.
    "spark.sql.variable.substitute": "false",
    # A path that a plan cuts short could not be recognised and masked.
    "spark.sql.maxMetadataStringLength": "10000",
}

_LIKE_DATABRICKS = {
    "spark.sql.sources.default": "delta",
    "spark.sql.session.timeZone": "UTC",
    # Tables here are tiny, so files must be too, or clustering would leave one file and nothing to skip.
    _DELTA + "optimize.maxFileSize": "20000",
}

_REPEATABLE = {
    "spark.databricks.io.skipping.mdc.addNoise": "false",
    "spark.sql.execution.rangeExchange.sampleSizePerPartition": "1000000",
}

_FAST = {
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.artifact.isolation.alwaysApplyClassloader": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "1",
    "spark.default.parallelism": "1",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
    "spark.sql.codegen.cache.maxEntries": "2000",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.connect.serverStacktrace.enabled": "false",
    "spark.sql.connect.enrichError.enabled": "true",
    "spark.hadoop.fs.file.impl": "com.globalmentor.apache.hadoop.fs.NakedLocalFileSystem",
    "spark.delta.logStore.class": "io.delta.storage.LocalLogStore",
    _DELTA + "snapshotPartitions": "1",
    _DELTA + "stats.skipping": "false",
}

_BOUNDED = {
    _DELTA + "delta.log.cacheSize": "256",
    "spark.sql.ui.retainedExecutions": "4",
    "spark.ui.retainedJobs": "16",
    "spark.ui.retainedStages": "16",
    "spark.ui.retainedTasks": "64",
    "spark.sql.connect.ui.retainedSessions": "4",
    "spark.sql.connect.ui.retainedStatements": "4",
    "spark.driver.maxResultSize": "128m",
}

SPARK_CONF = _SERVER | _LIKE_DATABRICKS | _REPEATABLE | _FAST | _BOUNDED
