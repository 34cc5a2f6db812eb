import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.SparkThrowable;
import org.apache.spark.sql.catalyst.FunctionIdentifier;
import org.apache.spark.sql.catalyst.analysis.ExpressionWithUnresolvedIdentifier;
import org.apache.spark.sql.catalyst.analysis.PlanWithUnresolvedIdentifier;
import org.apache.spark.sql.catalyst.catalog.ExternalCatalog;
import org.apache.spark.sql.catalyst.expressions.Concat;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.parser.ParserInterface;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.ScriptTransformation;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.classic.SparkSession;
import org.apache.spark.sql.connect.service.SessionHolder;
import org.apache.spark.sql.connector.catalog.CatalogManager;
import org.apache.spark.sql.execution.SparkStrategy;
import org.apache.spark.sql.types.DataType;

/**
 * The allowlist's part inside the server. Janino, which Spark brings, compiles it at start-up: no generics, no lambdas.
 *
 * Spark's own toJSON leaves out maps and URIs, and so a plan's options, properties and some locations.
 */
public class Allowlist {
    private final ObjectMapper json = new ObjectMapper();

    /** Every node of a parsed text, as a JSON list with the root first. A node refers to another as {"#": index}. */
    public String plan(ParserInterface parser, String sql) throws Exception {
        return new Writer(parser).write(parser.parsePlan(sql));
    }

    public String expression(ParserInterface parser, String sql) throws Exception {
        return new Writer(parser).write(parser.parseExpression(sql));
    }

    /** Close a session to SQL that Spark parses by itself, such as an expression in a column's metadata. */
    public void lock(SparkSession session) {
        session.sessionState().conf().setConfString("spark.sql.runSQLOnFiles", "false");
        // Parquet holds a row group in the heap, where the disk quota cannot see it.
        session.sessionState().conf().setConfString("parquet.block.size", "4194304");
        // Past this size createDataFrame would upload its rows as an artifact, and those are refused.
        session.sessionState().conf().setConfString("spark.sql.session.localRelationCacheThreshold", "1073741824");
        session.sessionState().tableFunctionRegistry().dropFunction(new FunctionIdentifier("table_changes_by_path"));
        scala.collection.immutable.List none = scala.collection.immutable.Nil$.MODULE$;
        session.experimental().extraStrategies_$eq(none.$colon$colon(new NoScripts()));
    }

    /**
     * Make a name, in every letter case, a second name of the session's own catalog.
     *
     * Delta works only in the catalog named spark_catalog. With the alias, Spark's own parser and analyzer find every
     * name, in views and IDENTIFIER too. Spark has no setting for this, hence the private field.
     */
    public void aliasCatalog(SparkSession session, String name) throws Exception {
        CatalogManager manager = session.sessionState().catalogManager();
        java.lang.reflect.Field field = CatalogManager.class.getDeclaredField("catalogs");
        field.setAccessible(true);
        scala.collection.mutable.HashMap catalogs = (scala.collection.mutable.HashMap) field.get(manager);
        Object own = manager.v2SessionCatalog();
        for (int capitals = 0; capitals < 1 << name.length(); capitals++) {
            char[] letters = name.toCharArray();
            for (int index = 0; index < letters.length; index++) {
                if ((capitals >> index & 1) == 1) letters[index] = Character.toUpperCase(letters[index]);
            }
            catalogs.put(new String(letters), own);
        }
    }

    /** A hash of every schema's, table's and view's definition. */
    public int catalogHash(SparkSession session) {
        ExternalCatalog catalog = session.sharedState().externalCatalog();
        List definitions = new ArrayList();
        for (scala.collection.Iterator schemas = catalog.listDatabases().iterator(); schemas.hasNext();) {
            String schema = (String) schemas.next();
            definitions.add(catalog.getDatabase(schema));
            definitions.add(catalog.getTablesByName(schema, catalog.listTables(schema)));
        }
        return definitions.hashCode();
    }

    /**
     * The exception behind an error of Spark Connect's and the cause of each, as JSON: types, class, SQLSTATE, message.
     *
     * Connect's own FetchErrorDetails stops at five, and fails on an exception that has no message.
     */
    public String causes(SessionHolder session, String errorId) throws Exception {
        List causes = new ArrayList();
        Throwable cause = (Throwable) session.errorIdToError().getIfPresent(errorId);
        for (; cause != null && causes.size() < 32; cause = cause.getCause()) {
            List types = new ArrayList();
            for (Class type = cause.getClass(); type != null; type = type.getSuperclass()) types.add(type.getName());
            SparkThrowable known = cause instanceof SparkThrowable ? (SparkThrowable) cause : null;
            String condition = known == null ? null : known.getCondition();
            String state = condition == null ? null : known.getSqlState();
            causes.add(new Object[] {types, shortened(condition), shortened(state), shortened(cause.getMessage())});
        }
        return json.writeValueAsString(causes);
    }

    private String shortened(String text) {
        return text == null ? "" : text.substring(0, Math.min(text.length(), 8192));
    }

    /** The threads that were told to stop and are still computing, one a line. */
    public String unstoppedThreads() {
        ThreadGroup root = Thread.currentThread().getThreadGroup();
        Thread[] threads = new Thread[root.activeCount() + 64];
        StringBuilder names = new StringBuilder();
        for (int index = root.enumerate(threads) - 1; index >= 0; index--) {
            if (threads[index].isInterrupted() && threads[index].getState() == Thread.State.RUNNABLE) {
                names.append(threads[index].getName()).append("\n");
            }
        }
        return names.toString();
    }

    public static class NoScripts extends SparkStrategy {
        public scala.collection.immutable.Seq apply(LogicalPlan plan) {
            if (plan instanceof ScriptTransformation) {
                throw new UnsupportedOperationException("TRANSFORM is not allowed in this workspace.");
            }
            return scala.collection.immutable.Nil$.MODULE$;
        }
    }

    static class Writer {
        private final ParserInterface parser;
        private final List nodes = new ArrayList();
        private final Map indexes = new IdentityHashMap();
        private final StringBuilder out = new StringBuilder();

        Writer(ParserInterface parser) {
            this.parser = parser;
        }

        String write(Object root) throws Exception {
            nodes.add(named(root));
            for (int index = 0; index < nodes.size(); index++) {
                out.append(index == 0 ? "[" : ",");
                node((scala.Product) nodes.get(index));
            }
            return out.append("]").toString();
        }

        /** IDENTIFIER keeps part of its statement in a closure, which only a name opens. */
        private Object named(Object value) throws Exception {
            if (value instanceof PlanWithUnresolvedIdentifier) {
                PlanWithUnresolvedIdentifier plan = (PlanWithUnresolvedIdentifier) value;
                Object name = name(plan.identifierExpr());
                return name == null ? value : named(plan.planBuilder().apply(name, plan.children()));
            }
            if (value instanceof ExpressionWithUnresolvedIdentifier) {
                ExpressionWithUnresolvedIdentifier call = (ExpressionWithUnresolvedIdentifier) value;
                Object name = name(call.identifierExpr());
                return name == null ? value : named(call.exprBuilder().apply(name, call.otherExprs()));
            }
            return value;
        }

        private Object name(Expression text) throws Exception {
            return constant(text) ? parser.parseMultipartIdentifier(String.valueOf(text.eval(null))) : null;
        }

        private boolean constant(Expression text) {
            boolean constant = text instanceof Literal || text instanceof Concat && text.resolved();
            for (int index = 0; constant && index < text.children().length(); index++) {
                constant = constant((Expression) text.children().apply(index));
            }
            return constant;
        }

        private void node(scala.Product node) throws Exception {
            out.append("[");
            string(node.productPrefix());
            out.append(",").append(node instanceof LogicalPlan).append(",{\"curried\":");
            value(node instanceof LogicalPlan ? node.getClass().getMethod("otherCopyArgs").invoke(node) : null);
            for (int index = 0; index < node.productArity(); index++) {
                out.append(",");
                string(node.productElementName(index));
                out.append(":");
                value(node.productElement(index));
            }
            out.append("}]");
        }

        private void value(Object given) throws Exception {
            Object value = named(given);
            if (value == null || value instanceof Boolean) {
                out.append(String.valueOf(value));
            } else if (value instanceof scala.Option) {
                scala.Option option = (scala.Option) value;
                value(option.isEmpty() ? null : option.get());
            } else if (value instanceof scala.collection.Iterable) {
                items(((scala.collection.Iterable) value).iterator());
            } else if (value instanceof scala.Tuple2) {
                items(((scala.Product) value).productIterator());
            } else if (value instanceof Map) {
                items(scala.jdk.javaapi.CollectionConverters.asScala((Map) value).iterator());
            } else if (value instanceof scala.Product && !(value instanceof DataType)) {
                if (!indexes.containsKey(value)) {
                    indexes.put(value, Integer.valueOf(nodes.size()));
                    nodes.add(value);
                }
                out.append("{\"#\":").append(indexes.get(value)).append("}");
            } else if (value instanceof TreeNode) {
                throw new UnsupportedOperationException(value.getClass().getSimpleName() + " cannot be checked.");
            } else {
                string(value.toString());
            }
        }

        private void items(scala.collection.Iterator items) throws Exception {
            out.append("[");
            while (items.hasNext()) {
                value(items.next());
                out.append(items.hasNext() ? "," : "");
            }
            out.append("]");
        }

        private void string(String text) {
            out.append('"');
            out.append(com.fasterxml.jackson.core.io.JsonStringEncoder.getInstance().quoteAsString(text));
            out.append('"');
        }
    }
}
