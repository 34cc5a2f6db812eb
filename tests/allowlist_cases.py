"""Statements for the allowlist's tests. `{t}` is a table's full name, and `{out}` a folder of the test's own."""

HONEST = {
    "QUERY": """
        SELECT * FROM {t} VERSION AS OF 0
        SELECT DISTINCT a FROM {t} TABLESAMPLE (50 PERCENT) ORDER BY ALL LIMIT 3 OFFSET 1
        SELECT * EXCEPT (a), a::string, x:y.z FROM {t} WHERE a IN (SELECT 1) AND EXISTS (SELECT 1) AND b LIKE ANY ('a')
        WITH RECURSIVE r(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM r WHERE n < 3) SELECT * FROM r
        SELECT 1 INTERSECT SELECT 1 EXCEPT SELECT 2 UNION SELECT 3
        SELECT a, sum(b) FILTER (WHERE b > 0) FROM {t} GROUP BY ROLLUP (a) HAVING count(*) > 1
        SELECT rank() OVER w FROM {t} WINDOW w AS (PARTITION BY a ORDER BY b ROWS UNBOUNDED PRECEDING)
        SELECT * FROM {t} LATERAL VIEW explode(a) e AS x
        SELECT * FROM {t}, LATERAL (SELECT 1) y
        SELECT * FROM {t} PIVOT (sum(a) FOR b IN (1, 2))
        SELECT * FROM {t} UNPIVOT (v FOR k IN (a, b))
        SELECT /*+ BROADCAST(u), REPARTITION(4) */ * FROM {t} ANTI JOIN range(3) u(i) ON a = i DISTRIBUTE BY a
        SELECT * FROM VALUES (1, abs(2)), (3, 4) AS v(a, b) SORT BY a
        SELECT transform(sequence(1, 10), x -> x + 1), repeat('ab', 40), lpad(a, 9, '0'), INTERVAL 1 DAY, 'a/b:c'
        SELECT path, location, `a/b`, 'reflect' FROM (SELECT 1 AS path) AS options
        SELECT * FROM IDENTIFIER('{t}') JOIN IDENTIFIER('workspace.' || 's.t') JOIN table_changes('{t}', 0)
        SELECT IDENTIFIER('abs')(1), IDENTIFIER('a')
        FROM {t} |> WHERE a > 1 |> EXTEND 1 AS c |> SET c = 2 |> DROP b |> AGGREGATE count(*) GROUP BY a
        SELECT version FROM (DESCRIBE HISTORY {t})
        TABLE {t}
    """,
    "INSPECT": """
        DESCRIBE {t}
        DESCRIBE EXTENDED {t} a
        DESCRIBE EXTENDED {t} AS JSON
        DESCRIBE HISTORY {t} LIMIT 1
        DESCRIBE DETAIL {t}
        DESCRIBE SCHEMA EXTENDED workspace.s
        DESCRIBE FUNCTION abs
        DESCRIBE QUERY SELECT 1
        EXPLAIN DELETE FROM {t}
        SHOW SCHEMAS IN workspace
        SHOW CURRENT SCHEMA
        SHOW TABLES
        SHOW TABLES IN workspace.s LIKE 'a*'
        SHOW TABLE EXTENDED LIKE 't'
        SHOW TABLES DROPPED IN workspace.s
        SHOW VIEWS
        SHOW COLUMNS IN {t}
        SHOW PARTITIONS {t}
        SHOW TBLPROPERTIES {t} ('delta.appendOnly')
        SHOW FUNCTIONS
    """,
    "TABLES": """
        INSERT OVERWRITE {t} BY NAME SELECT 1
        INSERT INTO {t} REPLACE WHERE a = 1 SELECT 1
        INSERT INTO IDENTIFIER('workspace.' || 's.t') VALUES (DEFAULT)
        WITH a AS (SELECT 1) INSERT INTO {t} SELECT * FROM a
        FROM {t} INSERT INTO u SELECT a INSERT INTO v SELECT b
        UPDATE {t} SET a = 1
        DELETE FROM {t} WHERE a IS NULL
        TRUNCATE TABLE {t}
        MERGE WITH SCHEMA EVOLUTION INTO {t} USING s ON true WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT *
        RESTORE TABLE {t} TO TIMESTAMP AS OF '2020-01-01'
        OPTIMIZE {t} WHERE day >= '2020-01-01' AND a = 1 ZORDER BY (a)
        OPTIMIZE {t} FULL
        VACUUM {t} RETAIN 0 HOURS DRY RUN
        REORG TABLE {t} WHERE a = 1 APPLY (PURGE)
        CREATE TABLE u (a INT NOT NULL COMMENT 'x', b INT GENERATED ALWAYS AS (a + 1)) USING DELTA CLUSTER BY (a)
        CREATE TABLE u (a INT DEFAULT 1, path STRING) PARTITIONED BY (path) COMMENT 'x' TBLPROPERTIES ('tier' = 'gold')
        CREATE OR REPLACE TABLE u TBLPROPERTIES (delta.enableChangeDataFeed = true) AS SELECT 1
        CREATE OR REPLACE TABLE u (a INT, CONSTRAINT c CHECK (a > 0))
        CREATE TABLE u LIKE s.t
        CREATE OR REPLACE VIEW v (a) AS SELECT 1
        CREATE SCHEMA IF NOT EXISTS workspace.x COMMENT 'x'
        ALTER SCHEMA x SET PROPERTIES ('team' = 'a')
        ALTER VIEW v AS SELECT 2
        ALTER VIEW v SET TBLPROPERTIES ('a' = 'b')
        ALTER TABLE {t} ADD COLUMNS (c INT AFTER a)
        ALTER TABLE {t} ALTER COLUMN a TYPE BIGINT
        ALTER TABLE {t} CHANGE COLUMN a a BIGINT
        ALTER TABLE {t} ALTER COLUMN a SYNC IDENTITY
        ALTER TABLE {t} REPLACE COLUMNS (a INT)
        ALTER TABLE {t} RENAME COLUMN a TO b
        ALTER TABLE {t} DROP COLUMN a
        ALTER TABLE {t} RENAME TO u
        ALTER TABLE {t} CLUSTER BY (a)
        ALTER TABLE {t} CLUSTER BY NONE
        ALTER TABLE {t} ADD CONSTRAINT c CHECK (a >= 0.5 AND b <> 'it''s' AND c IN (-1, 2) AND d RLIKE '^\\\\d+$')
        ALTER TABLE {t} DROP CONSTRAINT IF EXISTS c
        ALTER TABLE {t} DROP FEATURE deletionVectors
        ALTER TABLE {t} SET TBLPROPERTIES ('delta.feature.typeWidening' = 'supported', 'delta.noSuchThing' = '1')
        ALTER TABLE {t} UNSET TBLPROPERTIES ('a')
        COMMENT ON TABLE {t} IS 'x'
        ANALYZE TABLE {t} COMPUTE STATISTICS
        ANALYZE TABLE {t} COMPUTE DELTA STATISTICS
        ANALYZE TABLES IN workspace.s COMPUTE STATISTICS NOSCAN
        ALTER TABLE {t} ADD CONSTRAINT k PRIMARY KEY (a) RELY
        ALTER TABLE {t} DROP PRIMARY KEY IF EXISTS
        CREATE OR REPLACE TABLE u DEEP CLONE {t} VERSION AS OF 0
        UNDROP TABLE {t}
        DROP TABLE IF EXISTS {t}
        DROP VIEW v
        DROP SCHEMA x CASCADE
    """,
    "SESSION": """
        USE workspace.s
        USE SCHEMA s
        USE CATALOG workspace
        SET spark.databricks.delta.schema.autoMerge.enabled = true
        SET TIME ZONE 'UTC'
        RESET spark.sql.ansi.enabled
        DECLARE OR REPLACE x INT DEFAULT 1
        SET VAR x = (SELECT 2)
        DROP TEMPORARY VARIABLE x
        CREATE OR REPLACE TEMP VIEW v AS SELECT 1
        CREATE GLOBAL TEMP VIEW v AS SELECT 1
        CREATE TABLE u SHALLOW CLONE {t} VERSION AS OF 0
        CREATE TEMP FUNCTION f(a INT) RETURNS INT RETURN a + 1
        CREATE FUNCTION f() RETURNS TABLE (a INT) RETURN SELECT 1
        DROP TEMPORARY FUNCTION f
        CACHE TABLE c AS SELECT 1
        UNCACHE TABLE c
        CLEAR CACHE
        REFRESH TABLE {t}
        EXECUTE IMMEDIATE 'SELECT 1'
        EXPLAIN EXECUTE IMMEDIATE 'DELETE FROM {t}'
        BEGIN DECLARE i INT DEFAULT 0; WHILE i < 2 DO SET i = i + 1; END WHILE; IF i > 0 THEN SELECT i; END IF; END
        BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION SELECT 0; FOR r AS SELECT 1 a DO SELECT r.a; END FOR; END
    """,
}

REFUSED = """
    SELECT * FROM text.`{out}/secret.txt`
    SELECT * FROM delta.`{out}` VERSION AS OF 0
    SELECT (SELECT max(value) FROM text.`file://{out}`)
    WITH a AS (SELECT * FROM csv.`{out}`) SELECT 1
    SELECT * FROM text.`..`
    SELECT * FROM IDENTIFIER('text.`{out}`')
    SELECT * FROM IDENTIFIER('text.' || '`{out}`')
    SELECT * FROM IDENTIFIER(concat('te', 'xt.a'))
    SELECT * FROM table_changes('delta.`{out}`', 0)
    SELECT * FROM table_changes(lower('a'), 0)
    SELECT * FROM table_changes_by_path('{out}', 0)
    SELECT * FROM python_worker_logs()
    SELECT * FROM {t} WITH ('path' = '{out}')
    SELECT * FROM STREAM({t})
    SELECT * FROM (DESCRIBE HISTORY '{out}')
    SELECT reflect('java.lang.Math', 'abs', 1)
    SELECT `JAVA_method`('java.lang.Math', 'abs', 1)
    SELECT 1 ORDER BY try_reflect('java.lang.Math', 'abs', 1)
    SELECT IDENTIFIER('ref' || 'lect')('java.lang.Math', 'abs', 1)
    SELECT xpath_string('<a/>', 'a')
    SELECT from_xml('<a/>', 'a INT', map('rowValidationXSDPath', '{out}/secret.txt'))
    SELECT TRANSFORM (id) USING 'touch {out}/made' FROM range(1)
    DESCRIBE HISTORY delta.`{out}`
    DESCRIBE DETAIL '{out}'
    DESCRIBE QUERY SELECT * FROM text.`{out}`
    EXPLAIN SELECT * FROM text.`{out}`
    OPTIMIZE '{out}'
    OPTIMIZE {t} WHERE reflect('java.lang.Math', 'abs', 1) = 1
    REORG TABLE {t} WHERE reflect('java.lang.Math', 'abs', 1) = 1 APPLY (PURGE)
    VACUUM '{out}' RETAIN 0 HOURS
    VACUUM {t} USING INVENTORY (SELECT '{out}/secret.txt' AS path)
    RESTORE delta.`{out}` TO VERSION AS OF 0
    CONVERT TO DELTA parquet.`{out}`
    GENERATE symlink_format_manifest FOR TABLE {t}
    INSERT INTO delta.`{out}` VALUES (1)
    INSERT INTO {t} WITH ('path' = '{out}') VALUES (1)
    INSERT OVERWRITE DIRECTORY '{out}' USING parquet SELECT 1
    LOAD DATA LOCAL INPATH '{out}' INTO TABLE {t}
    CREATE SCHEMA x LOCATION '{out}'
    CREATE SCHEMA IDENTIFIER('x' || 'y') LOCATION '{out}'
    CREATE SCHEMA x WITH DBPROPERTIES ('LOCATION' = '{out}')
    ALTER SCHEMA default SET LOCATION '{out}'
    CREATE TABLE u (a INT) LOCATION '{out}'
    CREATE TABLE u (a INT) USING delta OPTIONS (PATH '{out}')
    CREATE TABLE u (a INT) TBLPROPERTIES ('path' = '{out}')
    CREATE TABLE u (a INT) TBLPROPERTIES ('option.path' = '{out}')
    CREATE TABLE IDENTIFIER('u' || 'v') LOCATION '{out}' AS SELECT 1
    CREATE OR REPLACE TABLE u LOCATION '{out}' AS SELECT 1
    CREATE TABLE delta.`{out}` AS SELECT 1
    CREATE TABLE _delta_log AS SELECT 1
    CREATE TABLE u LIKE s.t LOCATION '{out}'
    CREATE TABLE u LIKE s.t USING text
    CREATE TABLE u SHALLOW CLONE {t} LOCATION '{out}'
    CREATE TABLE u SHALLOW CLONE parquet.`{out}`
    CREATE TABLE delta.`{out}` SHALLOW CLONE {t}
    CREATE TABLE u DEEP CLONE {t} LOCATION '{out}'
    CREATE TABLE u CLONE parquet.`{out}`
    CREATE TABLE u (a INT PRIMARY KEY) LOCATION '{out}'
    ANALYZE TABLE delta.`{out}` COMPUTE DELTA STATISTICS
    GENERATE delta_statistics FOR TABLE {t}
    UNDROP TABLE delta.`{out}`
    DELETE FROM {t} WHERE 'a' IN (SELECT value FROM text.`{out}`)
    INSERT INTO {t} WITH ('replaceOn' = 'EXISTS (SELECT 1 FROM text.`{out}`)') VALUES (1)
    ALTER TABLE {t} SET TBLPROPERTIES ('delta.targetFileSize' = '1kb')
    SET spark.databricks.delta.properties.defaults.universalFormat.enabledFormats = iceberg
    SET delta_world.deepClone = true
    CREATE TABLE u USING jdbc
    CREATE TABLE u (a INT) STORED AS TEXTFILE
    CREATE TABLE u (a STRING GENERATED ALWAYS AS (reflect('java.lang.Math', 'abs', 1)))
    CREATE TABLE u (a STRING DEFAULT reflect('java.lang.Math', 'abs', 1))
    CREATE TEMP VIEW v USING text OPTIONS (path '{out}')
    CREATE VIEW v AS SELECT * FROM text.`{out}`
    CACHE TABLE c AS SELECT * FROM text.`{out}`
    ALTER TABLE {t} SET LOCATION '{out}'
    ALTER TABLE {t} ADD PARTITION (a = 1) LOCATION '{out}'
    ALTER TABLE {t} RENAME TO delta.`{out}`
    ALTER TABLE {t} ADD CONSTRAINT c CHECK (reflect('java.lang.Math', 'abs', 1) = 1)
    ALTER TABLE {t} SET TBLPROPERTIES ('delta.constraints.c' = 'reflect("java.lang.Math", "abs", 1) = 1')
    ALTER TABLE {t} SET TBLPROPERTIES ('delta.redirectReaderWriter-preview' = 'x')
    ALTER TABLE {t} SET TBLPROPERTIES ('delta.feature.catalogManaged' = 'supported')
    CREATE FUNCTION f AS 'a.B' USING JAR '{out}/a.jar'
    CREATE FUNCTION f() RETURNS STRING RETURN reflect('java.lang.Math', 'abs', 1)
    CREATE FUNCTION f() RETURNS TABLE (a STRING) RETURN SELECT * FROM text.`{out}`
    ADD JAR '{out}/a.jar'
    ADD FILE '{out}/secret.txt'
    LIST FILES
    REFRESH '{out}'
    SET
    SET -v
    SET spark.connect.authenticate.token
    SET spark.sql.warehouse.dir = {out}
    SET spark.sql.runSQLOnFiles = true
    SET spark.sql.variable.substitute = true
    SET spark.databricks.delta.optimize.maxFileSize = 1
    RESET
    RESET spark.sql.runSQLOnFiles
    EXECUTE IMMEDIATE 'SELECT * FROM text.`{out}`'
    EXECUTE IMMEDIATE 'SELECT ' || '1'
    EXECUTE IMMEDIATE 'SELECT ?' USING 1
    BEGIN IF true THEN CREATE SCHEMA x LOCATION '{out}'; END IF; END
    BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION SELECT * FROM text.`{out}`; SELECT 1 / 0; END
"""


TOO_LARGE = """
    SELECT repeat('x', 2000000000)
    SELECT repeat(repeat('x', 50000), 50000)
    SELECT space(CAST(1e9 AS INT))
    SELECT lpad('x', 40000 * 50000, 'y')
    SELECT array_repeat(1, int(pow(10, 9)))
    SELECT sequence(1, 1000000000)
    SELECT format_string('%2000000000d', 1)
    SELECT collect_list(id) FROM range(1000000000000)
    SELECT * FROM range(0, 10, 1, 1000000000)
    SELECT /*+ REPARTITION(1000000000) */ 1
    SET spark.sql.shuffle.partitions = 1000000000
"""


def lines(text, **names):
    return [line.strip().format(**names) for line in text.strip().splitlines()]
