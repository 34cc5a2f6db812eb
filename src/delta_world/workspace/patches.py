"""Small changes to methods of Delta and Spark that no setting reaches, made as the server starts.

Each gives a method a first line that may return early, or a last one that changes its result. The jars stay as they
are. The `study` profile runs without the shortcuts, and the tests compare what an agent sees on the two.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_DELTA = "org.apache.spark.sql.delta"
_IMPORTS = (_DELTA, f"{_DELTA}.actions", "scala.jdk.javaapi")


@dataclass(frozen=True)
class Patch:
    class_name: str
    method: str
    source: str
    """In Javassist's Java: no generics. `$N` is the Nth argument; a source that sets the result, `$_`, runs last."""


# Delta writes each version's live files and totals into `N.crc`, but plans and runs several Spark jobs over the whole
# log to find them again. On a table of a few rows those jobs are most of a statement's time.
_LIVE_FILES = """
if (checksumOpt().isDefined() && ((VersionChecksum) checksumOpt().get()).allFiles().isDefined()) {
    java.util.TreeMap byPath = new java.util.TreeMap();
    scala.collection.Seq files = (scala.collection.Seq) ((VersionChecksum) checksumOpt().get()).allFiles().get();
    for (int i = 0; i < files.size(); i++) {
        AddFile file = (AddFile) files.apply(i);
        // A replay would rewrite a full path, as a clone has them.
        if (file.path().indexOf(':') < 0 && !file.path().startsWith("/")) byPath.put(file.path(), file);
    }
    if (byPath.size() == files.size()) {
        org.apache.spark.sql.Encoder encoder = org.apache.spark.sql.delta.implicits.package$.MODULE$.addFileEncoder();
        return spark().createDataset((java.util.List) new java.util.ArrayList(byPath.values()), encoder);
    }
}
"""

# The count of tombstones, 0 here, only sizes a checkpoint's parts.
_TOTALS = """
if (checksumOpt().isDefined()) {
    VersionChecksum sum = (VersionChecksum) checksumOpt().get();
    if (sum.setTransactions().isDefined() && sum.domainMetadata().isDefined()) {
        scala.collection.immutable.Seq transactions = (scala.collection.immutable.Seq) sum.setTransactions().get();
        return new SnapshotState(
            sum.tableSizeBytes(), (long) transactions.size(), sum.numFiles(), 0L,
            sum.numDeletedRecordsOpt(), sum.numDeletionVectorsOpt(), 1L, 1L,
            transactions, (scala.collection.immutable.Seq) sum.domainMetadata().get(), metadata(), protocol(),
            sum.fileSizeHistogram(), sum.deletedRecordCountsHistogramOpt());
    }
}
"""

# RESTORE is made for huge commits: it ends with a replay and a checkpoint, where other commits update the checksum.
# A checkpoint also deletes expired commits, so a table that sets their retention still gets one.
_AFTER_RESTORE = """
if ($3 < 100 && !metadata().configuration().contains("delta.logRetentionDuration")) {
    scala.collection.Seq lines = $2.store().read($5.getFileStatus().getPath(), $2.newDeltaHadoopConf());
    java.util.List actions = new java.util.ArrayList();
    for (int i = 0; i < lines.size(); i++) actions.add(Action$.MODULE$.fromJson((String) lines.apply(i)));
    if (actions.get(0) instanceof CommitInfo && ((CommitInfo) actions.get(0)).operation().equals("RESTORE")) {
        scala.Option sum = incrementallyDeriveChecksum(
            $1, $2, $4, CollectionConverters.asScala(actions).toList(), scala.None$.MODULE$, scala.None$.MODULE$,
            "RESTORE", new scala.Some($6), new scala.util.Left(snapshot()), false, true).toOption();
        if (sum.isDefined()) return $2.updateAfterCommit(
            $4, new scala.Some($5), sum, preCommitLogSegment(), catalogTable(),
            $2.updateAfterCommit$default$6(), $2.updateAfterCommit$default$7());
    }
}
"""

SHORTCUTS = (
    Patch(f"{_DELTA}.Snapshot", "allFiles", _LIVE_FILES),
    Patch(f"{_DELTA}.Snapshot", "computedState", _TOTALS),
    Patch(f"{_DELTA}.OptimisticTransaction", "updateAndCheckpoint", _AFTER_RESTORE),
    # Spark disassembles every closure's class, which only the Scala shell's closures need.
    Patch("org.apache.spark.util.SparkClosureCleaner$", "clean", "if (true) return;"),
    # Each task gets a copy of Hadoop's settings, in which the name of every setting's source is zipped on its own.
    Patch("org.apache.hadoop.io.WritableUtils", "writeCompressedStringArray", "$2 = null;"),
)

# Files of one size are read in the order of their names, and that order decides the rows of a LIMIT. So a new file's
# name starts with the time, where Delta's is random from the start.
_FILE_NAME = """
String time = Long.toHexString(-1L << 52 | System.currentTimeMillis());
String id = time.substring(0, 8) + "-" + time.substring(8, 12) + "-" + time.substring(12);
$_ = $_.replaceFirst("[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}", id);
"""

# A checkpoint deletes the commits that are 30 days old, as those of a fixture with fixed dates are.
_KEEP_COMMITS = """if (!$1.configuration().contains("delta.logRetentionDuration")) return 36500L * 86400000L;"""

REPEATABLE = (
    Patch(f"{_DELTA}.DeltaLog", "deltaRetentionMillis", _KEEP_COMMITS),
    Patch(f"{_DELTA}.files.DelayedCommitProtocol", "getFileName", _FILE_NAME),
    Patch(f"{_DELTA}.util.Utils$", "getRandomPrefix", '$_ = "x".repeat($1);'),
)


def write_patches(jvm: Any, patches: Iterable[Patch], folder: Path) -> None:
    """Write the changed classes into a folder that is first on the class path, before any of them is loaded."""
    pool = jvm.javassist.ClassPool(True)
    for package in _IMPORTS:
        pool.importPackage(package)
    for patch in patches:
        changed = pool.get(patch.class_name)
        changed.defrost()
        method = changed.getDeclaredMethod(patch.method)
        (method.insertAfter if "$_" in patch.source else method.insertBefore)(f"{{{patch.source}}}")
        changed.writeFile(str(folder))
