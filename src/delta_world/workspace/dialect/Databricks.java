import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.fs.Path;
import org.apache.spark.network.util.JavaUtils;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.analysis.UnresolvedAttribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.SemiStructuredExtract;
import org.apache.spark.sql.catalyst.expressions.SubqueryExpression;
import org.apache.spark.sql.catalyst.expressions.objects.StaticInvoke;
import org.apache.spark.sql.catalyst.plans.logical.DeltaMergeIntoClause;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.classic.ColumnNodeToExpressionConverter$;
import org.apache.spark.sql.classic.ExpressionUtils;
import org.apache.spark.sql.delta.DeltaConfigs$;
import org.apache.spark.sql.delta.DeltaLog;
import org.apache.spark.sql.delta.DeltaOperations;
import org.apache.spark.sql.delta.OptimisticTransaction;
import org.apache.spark.sql.delta.Snapshot;
import org.apache.spark.sql.delta.actions.AddFile;
import org.apache.spark.sql.delta.actions.DeletionVectorDescriptor;
import org.apache.spark.sql.delta.catalog.DeltaTableV2;
import org.apache.spark.sql.delta.commands.DeleteCommand;
import org.apache.spark.sql.delta.commands.DeltaOptimizeContext;
import org.apache.spark.sql.delta.commands.MergeIntoCommandBase;
import org.apache.spark.sql.delta.commands.UpdateCommand;
import org.apache.spark.sql.delta.expressions.EncodeNestedVariantAsZ85String;
import org.apache.spark.sql.delta.util.DeltaFileOperations;
import org.apache.spark.sql.expressions.Window;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StringType;
import org.apache.spark.sql.types.VariantType;
import org.apache.spark.unsafe.types.UTF8String;
import scala.Option;
import scala.collection.immutable.Seq;
import scala.jdk.javaapi.CollectionConverters;

/** What the patches in patches.py call. Janino compiles it at start-up: no generics, no lambdas. */
public class Databricks {
    private static final String TARGET_FILE_SIZE = "delta.targetFileSize";
    private static final Pattern PATH_STEP = Pattern.compile("\\[(\\d{1,9})]|\\[(['\"])(.*?)\\2]|`([^`]*)`|([^.\\[]+)");
    private static final String EVERY_ELEMENT = "[*]";
    private static final ObjectMapper JSON = new ObjectMapper()
        .enable(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS)
        .setNodeFactory(JsonNodeFactory.withExactBigDecimals(true));

    // Subqueries in DELETE and UPDATE

    /** Such a command plans its condition itself, and cannot once the optimizer has rewritten the subqueries. */
    public static boolean holdsSubqueries(Object plan) {
        boolean writes = plan instanceof DeleteCommand || plan instanceof UpdateCommand;
        return writes && ((LogicalPlan) plan).subqueries().nonEmpty();
    }

    /** Each row's file. A subquery becomes a join, after which input_file_name() may name the other side's. */
    public static Dataset filesOf(Dataset filtered, Seq inputFileName) {
        if (filtered.queryExecution().analyzed().subqueries().isEmpty()) return filtered.select(inputFileName);
        return filtered.select("_metadata.file_path", new String[0]);
    }

    /** For the change feed, UPDATE computes its values inside explode(), where Spark takes no correlated subquery. */
    public static Dataset withSubqueryColumns(Dataset rows, Seq values) {
        for (int index = 0; index < values.length(); index++) {
            Expression value = (Expression) values.apply(index);
            if (SubqueryExpression.hasSubquery(value)) rows = rows.withColumn("__value_" + index, column(value));
        }
        return rows;
    }

    public static Seq readingSubqueryColumns(Seq values) {
        List read = new ArrayList();
        for (int index = 0; index < values.length(); index++) {
            Expression value = (Expression) values.apply(index);
            read.add(SubqueryExpression.hasSubquery(value) ? (Expression) UnresolvedAttribute.quoted("__value_" + index) : value);
        }
        return seq(read);
    }

    // MERGE

    /** Whether a source row can match a target row and yet leave it alone. */
    public static boolean mayMatchIdly(MergeIntoCommandBase merge) {
        for (int index = 0; index < merge.matchedClauses().length(); index++) {
            if (((DeltaMergeIntoClause) merge.matchedClauses().apply(index)).condition().isEmpty()) return false;
        }
        return true;
    }

    /** Join a MERGE's source and target. Of a target row's matches, those that no clause takes count only if alone. */
    public static Dataset mergeJoin(MergeIntoCommandBase merge, Dataset source, Dataset target, Column on, String kind) {
        if (!mayMatchIdly(merge)) return source.join(target, on, kind);
        Column taken = functions.lit(Boolean.FALSE), id = functions.col("__target_row");
        for (int index = 0; index < merge.matchedClauses().length(); index++) {
            DeltaMergeIntoClause clause = (DeltaMergeIntoClause) merge.matchedClauses().apply(index);
            taken = taken.or(column((Expression) clause.condition().get()));
        }
        Column rank = functions.row_number().over(
            Window.partitionBy(new Column[] {id}).orderBy(new Column[] {functions.col("__taken").desc()}));
        return source.join(target.withColumn("__target_row", functions.monotonically_increasing_id()), on, kind)
            .withColumn("__taken", functions.when(id.isNotNull().and(on), taken.eqNullSafe(Boolean.TRUE)))
            .withColumn("__rank", rank)
            .filter("__target_row IS NULL OR __taken OR __rank = 1")
            .drop(new String[] {"__target_row", "__taken", "__rank"});
    }

    // CLONE

    /** Commit a clone whose files still have the source's paths. It adds and removes only those that differ. */
    public static scala.Tuple2 commitClone(
            OptimisticTransaction txn, SparkSession spark, scala.collection.Iterator cloned, Option protocol,
            DeltaOperations.Operation operation, scala.collection.immutable.Map context,
            scala.collection.immutable.Map metrics) throws Exception {
        boolean deep = spark.conf().contains("delta_world.deepClone");
        Path folder = txn.deltaLog().dataPath();
        Map old = new TreeMap();
        for (Object file : txn.snapshot().allFiles().collectAsList()) old.put(identity(folder, (AddFile) file), file);
        List actions = new ArrayList();
        long copied = 0, copiedBytes = 0, removedBytes = 0;
        while (cloned.hasNext()) {
            Object action = cloned.next();
            if (action instanceof AddFile) {
                AddFile file = deep ? linked((AddFile) action, folder) : (AddFile) action;
                if (old.remove(identity(folder, file)) != null) continue;
                copied += deep ? 1 : 0;
                copiedBytes += deep ? file.size() : 0L;
                action = file;
            }
            actions.add(action);
        }
        if (!old.isEmpty()) DeltaLog.assertRemovable(txn.snapshot());
        for (Object file : old.values()) {
            actions.add(((AddFile) file).remove());
            removedBytes += ((AddFile) file).size();
        }
        metrics = put(put(metrics, "numCopiedFiles", "" + copied), "copiedFilesSize", "" + copiedBytes);
        metrics = put(put(metrics, "numRemovedFiles", "" + old.size()), "removedFilesSize", "" + removedBytes);
        Clone clone = new Clone((DeltaOperations.Clone) operation, !deep);
        return txn.commitLarge(spark, seq(actions).iterator(), protocol, clone, context, metrics);
    }

    public static class Clone extends DeltaOperations.Clone {
        private final boolean shallow;

        Clone(DeltaOperations.Clone clone, boolean shallow) {
            super(clone.source(), clone.sourceVersion());
            this.shallow = shallow;
        }

        public scala.collection.immutable.Map parameters() {
            return put(super.parameters(), "isShallow", Boolean.valueOf(shallow));
        }
    }

    private static String identity(Path folder, AddFile file) {
        DeletionVectorDescriptor vector = file.deletionVector();
        return location(folder, file) + " " + (vector == null ? "" : vector.copyWithAbsolutePath(folder).uniqueId());
    }

    /** Nothing changes a data file, so a link is as good as a copy. */
    private static AddFile linked(AddFile file, Path folder) throws Exception {
        DeletionVectorDescriptor vector = file.deletionVector();
        if (vector != null && vector.isOnDisk()) {
            Path source = vector.absolutePath(folder);
            UUID id = UUID.fromString(source.getName().replaceAll("^.*deletion_vector_|\\.bin$", ""));
            vector = vector.copyWithNewRelativePath(id, link(source.toUri().getPath(), folder).replace("/", ""));
        }
        String source = location(folder, file);
        String name = link(source, folder) + Paths.get(source, new String[0]).getFileName();
        return changed(file, new URI(null, null, name, null).toString(), file.dataChange(), file.stats(), vector);
    }

    /** Gives the subfolder that the link is in: none, unless another file has that name. */
    private static String link(String path, Path folder) throws Exception {
        java.nio.file.Path source = Paths.get(path, new String[0]);
        String subfolder = "";
        for (int number = 1; true; number++) {
            String[] name = new String[] {subfolder + source.getFileName()};
            java.nio.file.Path target = Paths.get(folder.toUri().getPath(), name);
            if (!target.toFile().exists()) {
                target.getParent().toFile().mkdirs();
                Files.createLink(target, source);
            }
            if (Files.isSameFile(target, source)) break;
            subfolder = number + "/";
        }
        return subfolder;
    }

    // ANALYZE TABLE ... COMPUTE DELTA STATISTICS

    /** Delta's own StatisticsCollection.recompute refuses a table that may have deletion vectors. */
    public static void computeStatistics(DeltaTableV2 table) throws Exception {
        OptimisticTransaction txn = table.startTransactionWithInitialSnapshot();
        Path folder = txn.deltaLog().dataPath();
        Map files = new HashMap();
        List whole = new ArrayList();
        for (Object each : CollectionConverters.asJava((scala.collection.Seq) txn.filterFiles())) {
            AddFile file = (AddFile) each;
            files.put(location(folder, file), file);
            whole.add(changed(file, file.path(), false, null, null));
        }
        Expression statistics = ColumnNodeToExpressionConverter$.MODULE$.apply(txn.statsCollector().node());
        Dataset byFile = txn.deltaLog().createDataFrame(txn.snapshot(), seq(whole), false, Option.empty())
            .groupBy("_metadata.file_path", new String[0])
            .agg(functions.to_json(column(new EncodeNestedVariantAsZ85String(statistics))), new Column[0]);
        List actions = new ArrayList();
        for (Object row : byFile.collectAsList()) {
            AddFile file = (AddFile) files.get(new URI(((Row) row).getString(0)).getPath());
            file = changed(file, file.path(), false, ((Row) row).getString(1), file.deletionVector());
            actions.add(file.deletionVector() == null ? file : file.withoutTightBoundStats());
        }
        txn.commit(seq(actions), new DeltaOperations.ComputeStats(seq(new ArrayList())));
    }

    // Table properties

    public static void addProperties() {
        DeltaConfigs$ configs = DeltaConfigs$.MODULE$;
        Seq none = seq(new ArrayList());
        configs.buildConfig("targetFileSize", "0", new Same(), new Matches("(?i)\\d{1,9}([kmg]b?|b)?|\\d{10}"),
            "needs to be a size, such as '104857600' or '100mb'.", true, none);
        configs.buildConfig("tuneFileSizesForRewrites", "false", new Same(), new Matches("(?i)true|false"),
            "needs to be a boolean.", true, none);
    }

    public static class Same extends scala.runtime.AbstractFunction1 {
        public Object apply(Object text) {
            return text;
        }
    }

    public static class Matches extends scala.runtime.AbstractFunction1 {
        private final String pattern;

        Matches(String pattern) {
            this.pattern = pattern;
        }

        public Object apply(Object text) {
            return Boolean.valueOf(((String) text).matches(pattern));
        }
    }

    public static DeltaOptimizeContext withTargetFileSize(DeltaOptimizeContext context, Snapshot snapshot) {
        Option size = snapshot.metadata().configuration().get(TARGET_FILE_SIZE);
        if (size.isEmpty()) return context;
        Option bytes = Option.apply(Long.valueOf(JavaUtils.byteStringAsBytes((String) size.get())));
        return context.copy(context.reorg(), context.minFileSize(), bytes, context.maxDeletedRowsRatio(), context.isFull());
    }

    // JSON paths on strings

    public static boolean isSparksOwn(SemiStructuredExtract path) {
        return path.child().dataType() instanceof VariantType && !path.field().contains(EVERY_ELEMENT);
    }

    public static Expression jsonPath(SemiStructuredExtract path) {
        if (!(path.child().dataType() instanceof StringType)) {
            throw new IllegalArgumentException("A JSON path needs a STRING, or a VARIANT if it has no [*], but got "
                + path.child().dataType().sql() + ".");
        }
        Object steps = Literal.create(path.field(), DataTypes.StringType);
        Seq arguments = seq(java.util.Arrays.asList(new Object[] {path.child(), steps}));
        return new StaticInvoke(Databricks.class, DataTypes.StringType, "extract", arguments, seq(new ArrayList()),
            true, true, true, Option.empty());
    }

    /** A name matches in any letter case, unless it is in brackets. Text that is not JSON gives NULL. */
    public static UTF8String extract(UTF8String json, UTF8String path) {
        JsonNode found;
        try {
            found = follow(JSON.readTree(json.toString()), path.toString().substring(1));
        } catch (com.fasterxml.jackson.core.JsonProcessingException notJson) {
            return null;
        }
        if (found == null || found.isNull()) return null;
        return UTF8String.fromString(found.isTextual() ? found.asText() : found.toString());
    }

    private static JsonNode follow(JsonNode node, String path) {
        Matcher step = PATH_STEP.matcher(path);
        if (node == null || !step.find()) return node;
        String rest = path.substring(step.end());
        if (step.group(1) != null) return follow((JsonNode) node.get(Integer.parseInt(step.group(1))), rest);
        if (EVERY_ELEMENT.equals(step.group(3))) {
            if (!node.isArray()) return null;
            ArrayNode all = JSON.createArrayNode();
            for (int index = 0; index < node.size(); index++) all.add((JsonNode) follow((JsonNode) node.get(index), rest));
            return all;
        }
        if (step.group(3) != null) return follow((JsonNode) node.get(step.group(3)), rest);
        String name = step.group(4) != null ? step.group(4) : step.group(5);
        for (Iterator names = node.fieldNames(); !node.has(name) && names.hasNext();) {
            String other = (String) names.next();
            if (other.equalsIgnoreCase(name)) name = other;
        }
        return follow((JsonNode) node.get(name), rest);
    }

    private static String location(Path folder, AddFile file) {
        return DeltaFileOperations.absolutePath(folder.toString(), file.path()).toUri().getPath();
    }

    private static AddFile changed(
            AddFile file, String path, boolean dataChange, String stats, DeletionVectorDescriptor vector) {
        return file.copy(path, file.partitionValues(), file.size(), file.modificationTime(), dataChange, stats,
            file.tags(), vector, file.baseRowId(), file.defaultRowCommitVersion(), file.clusteringProvider(),
            file.backReference(), file.amtPassthrough());
    }

    private static Column column(Expression expression) {
        return ExpressionUtils.column(expression);
    }

    private static Seq seq(List items) {
        return CollectionConverters.asScala(items).toList();
    }

    static scala.collection.immutable.Map put(scala.collection.immutable.Map map, String key, Object value) {
        return (scala.collection.immutable.Map) map.updated(key, value);
    }
}
