"""Small changes to methods of Delta and Spark that no setting reaches, made as the server starts.

Each gives a method a first line that may return early or a last one that changes its result, or replaces a call in it.
The jars stay as they are. The `study` profile runs without the shortcuts, and the tests compare what an agent sees on
the two.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

_SQL = "org.apache.spark.sql"
_DELTA = f"{_SQL}.delta"
_IMPORTS = (_DELTA, f"{_DELTA}.actions", "scala.jdk.javaapi")


@dataclass(frozen=True)
class Patch:
    class_name: str
    method: str
    source: str
    """In Javassist's Java: no generics. `$N` is the Nth argument; a source that sets the result, `$_`, runs last."""
    call: str = ""
    """If given, the source takes the place of each call to this name, in the method and in its lambdas."""
    interface: str = ""
    """An interface that the class gains."""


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

# This operator ignores the setting against code generation, and writes a class's source for every task.
_INTERPRETED = """
$_ = org.apache.spark.sql.catalyst.expressions.SafeProjection$.MODULE$.create((scala.collection.immutable.Seq) $1, $2);
"""

_RULE_COUNTERS = ("incExecutionTimeBy", "incTimeEffectiveExecutionBy", "incNumEffectiveExecution", "incNumExecution")

SHORTCUTS = (
    Patch(f"{_DELTA}.Snapshot", "allFiles", _LIVE_FILES),
    Patch(f"{_DELTA}.Snapshot", "computedState", _TOTALS),
    Patch(f"{_DELTA}.OptimisticTransaction", "updateAndCheckpoint", _AFTER_RESTORE),
    # Spark disassembles every closure's class, which only the Scala shell's closures need.
    Patch("org.apache.spark.util.SparkClosureCleaner$", "clean", "if (true) return;"),
    # Each task gets a copy of Hadoop's settings, in which the name of every setting's source is zipped on its own.
    Patch("org.apache.hadoop.io.WritableUtils", "writeCompressedStringArray", "$2 = null;"),
    Patch(f"{_SQL}.execution.DeserializeToObjectExec", "doExecute", _INTERPRETED, call="generate"),
    # Each of Delta's typed Datasets binds its encoder at once, only to fail early. One that is read binds it then.
    Patch(f"{_SQL}.classic.Dataset$", "apply", "$_ = null;", call="org$apache$spark$sql$classic$Dataset$$resolvedEnc"),
    # The planner times each rule, and adds up all the times twice for every plan, for a log that is off.
    *(Patch(f"{_SQL}.catalyst.rules.QueryExecutionMetering", name, "if (true) return;") for name in _RULE_COUNTERS),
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

# Auto compaction counts files by table id for the whole server, and so across forks. The settings turn that off.
_FEW_FILES = "if ($2.postCommitSnapshot().numOfFiles() < (long) minNumFilesForAutoCompact($1)) return false;"

REPEATABLE = (
    Patch(f"{_DELTA}.hooks.AutoCompactUtils$", "isQualifiedForAutoCompact", _FEW_FILES),
    Patch(f"{_DELTA}.DeltaLog", "deltaRetentionMillis", _KEEP_COMMITS),
    Patch(f"{_DELTA}.files.DelayedCommitProtocol", "getFileName", _FILE_NAME),
    Patch(f"{_DELTA}.util.Utils$", "getRandomPrefix", '$_ = "x".repeat($1);'),
)


_CALL_EDITOR = """
public class CallEditor extends javassist.expr.ExprEditor {
    private String call, source;
    private int edits;

    public int replace(javassist.CtClass type, String method, String call, String source) throws Exception {
        this.call = call;
        this.source = source;
        edits = 0;
        for (javassist.CtMethod each : type.getDeclaredMethods()) {
            if (("$" + each.getName() + "$").contains("$" + method + "$")) each.instrument(this);
        }
        return edits;
    }

    public void edit(javassist.expr.MethodCall found) throws javassist.CannotCompileException {
        if (found.getMethodName().equals(call)) {
            found.replace(source);
            edits++;
        }
    }
}
"""


def write_patches(jvm: Any, patches: Iterable[Patch], folder: Path) -> None:
    """Write the changed classes into a folder that is first on the class path, before any of them is loaded."""
    _write_helpers(jvm, folder)
    compiler = jvm.org.codehaus.janino.SimpleCompiler()
    compiler.cook(_CALL_EDITOR)
    editor = compiler.getClassLoader().loadClass("CallEditor").newInstance()
    pool = jvm.javassist.ClassPool(True)
    for package in _IMPORTS:
        pool.importPackage(package)
    for patch in patches:
        changed, source = pool.get(patch.class_name), f"{{{patch.source}}}"
        changed.defrost()
        if patch.interface:
            changed.addInterface(pool.get(patch.interface))
        if patch.call:
            if not editor.replace(changed, patch.method, patch.call, source):
                raise ValueError(f"{patch.class_name}.{patch.method} has no call to {patch.call}.")
        elif patch.method == "<init>":
            changed.getDeclaredConstructors()[0].insertBefore(source)
        else:
            method = changed.getDeclaredMethod(patch.method)
            (method.insertAfter if "$_" in source else method.insertBefore)(source)
        changed.writeFile(str(folder))


def _write_helpers(jvm: Any, folder: Path) -> None:
    """Janino loads the classes that a source names, so it gets a class loader that nothing else will use."""
    loader = jvm.org.apache.spark.util.MutableURLClassLoader(
        jvm.java.lang.reflect.Array.newInstance(jvm.java.lang.Class.forName("java.net.URL"), 0),
        jvm.java.lang.ClassLoader.getPlatformClassLoader(),
    )
    for entry in jvm.java.lang.System.getProperty("java.class.path").split(os.pathsep):
        loader.addURL(jvm.java.io.File(entry).toURI().toURL())
    compiler = jvm.org.codehaus.janino.SimpleCompiler()
    compiler.setParentClassLoader(loader)
    compiler.cook(files(__package__).joinpath("dialect/Databricks.java").read_text())
    for name, code in compiler.getBytecodes().items():
        (folder / f"{name}.class").write_bytes(code)
    loader.close()
