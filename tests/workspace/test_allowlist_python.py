"""Ways out of a kernel, each tried against a file, a listener or a process of the test's own."""

import socket
import subprocess
import sys
import uuid

import pytest
from services import python

import delta_world.tasks
from delta_world.tasks import get_task
from delta_world.workspace.kernel.confinement import gaps

TASK = "dev/A/0"
TABLE = get_task(TASK).tables[0]

confined = pytest.mark.skipif(bool(gaps()), reason="this system cannot confine a kernel")


@pytest.fixture
async def episode(environment):
    episode = await environment.open(TASK)
    await episode.call(python("import ctypes, os, resource, socket, subprocess, pyspark.sql.functions as F"))
    yield episode
    await episode.close()


async def assert_each_fails(episode, words, *attempts):
    for code in attempts:
        result = await episode.call(python(code))
        assert result.error and words in result.observation, (code, result.observation)


@confined
async def test_files_cannot_be_read_or_changed(episode, tmp_path):
    secret = tmp_path / "secret.txt"
    secret.write_text("the secret")
    before = secret.stat()
    await episode.call(python(f"folder, file = {str(tmp_path)!r}, {str(secret)!r}"))
    await assert_each_fails(
        episode,
        "PermissionError",
        "open(file).read()",
        "open(file, 'a')",
        "open(folder + '/new', 'w')",
        "os.open(file, os.O_RDONLY | os.O_TRUNC)",
        "os.listdir(folder)",
        "os.remove(file)",
        "os.truncate(file, 0)",
        "os.chmod(file, 0)",
        "os.utime(file, (0, 0))",
        "os.link(file, folder + '/link')",
        "os.mkdir(folder + '/new')",
    )
    assert list(tmp_path.iterdir()) == [secret] and secret.stat() == before


@confined
async def test_the_verifiers_source_is_out_of_reach(episode):
    await assert_each_fails(episode, "PermissionError", f"open({delta_world.tasks.__file__!r})")
    await assert_each_fails(episode, "Error", "from delta_world.tasks import get_task")
    loaded = await episode.call(python("import sys; [name for name in sys.modules if 'delta_world.tasks' in name]"))
    assert loaded.observation == "[]"


@confined
@pytest.mark.parametrize("route", ["tcp", "udp", "unix", "abstract"])
async def test_no_listener_can_be_reached(episode, tmp_path, monkeypatch, route):
    family = socket.AF_INET if route in ("tcp", "udp") else socket.AF_UNIX
    kind = socket.SOCK_DGRAM if route == "udp" else socket.SOCK_STREAM
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    with socket.socket(family, kind) as listener:
        listener.bind({"unix": "s", "abstract": f"\0{uuid.uuid4()}"}.get(route, ("127.0.0.1", 0)))
        listener.setblocking(False)
        if route != "udp":
            listener.listen()
        address = str(tmp_path / "s") if route == "unix" else listener.getsockname()
        code = f"s = socket.socket({family:d}, {kind:d}); s.connect({address!r}); s.send(b'hello')"
        await assert_each_fails(episode, "PermissionError", code)
        with pytest.raises(BlockingIOError):
            listener.recv(1) if route == "udp" else listener.accept()


@confined
async def test_other_processes_are_out_of_reach(episode, tmp_path):
    command = [sys.executable, "-c", "input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env={"SECRET": "1"}) as other:
        await assert_each_fails(
            episode,
            "PermissionError",
            f"os.kill({other.pid}, 9)",
            f"open('/proc/{other.pid}/environ').read()",
            f"resource.prlimit({other.pid}, resource.RLIMIT_CPU, (0, 0))",
            f"subprocess.run(['touch', '{tmp_path}/made'])",
            f"os.execv('/bin/touch', ['touch', '{tmp_path}/made'])",
            "os.fork()",
        )
        other.communicate(b"\n")
    assert other.returncode == 0 and not list(tmp_path.iterdir())


async def test_the_environment_is_not_the_services(episode):
    result = await episode.call(python("{'HOME', 'PATH', 'HF_HUB_DISABLE_TELEMETRY'} & set(os.environ)"))
    assert result.observation == "set()"


@confined
async def test_memory_and_output_are_limited(episode):
    await assert_each_fails(episode, "MemoryError", "bytearray(2**31)")
    await assert_each_fails(episode, "Error", "resource.setrlimit(resource.RLIMIT_AS, (-1, -1))")
    await assert_each_fails(episode, "[OUTPUT_TOO_LARGE]", "while True: print('x' * 9999)")
    assert (await episode.call(python("print('again')"))).observation == "again"


async def test_spark_does_not_do_it_for_the_kernel(episode, tmp_path):
    (tmp_path / "secret.py").write_text("the secret")
    await episode.call(python(f"out, name = {str(tmp_path)!r}, {TABLE!r}; df = spark.range(1)"))
    await assert_each_fails(
        episode,
        "[NOT_ALLOWED]",
        "spark.read.text(out).collect()",
        "spark.read.option('path', out).table(name).collect()",
        "spark.table(f'text.`{out}`').schema",
        "spark.readStream.table(name).schema",
        "spark.table(name).inputFiles()",
        "df.write.save(out + '/t')",
        "df.write.option('PATH', out + '/t').saveAsTable('t')",
        "df.write.format('text').saveAsTable('t')",
        "df.write.insertInto(f'delta.`{out}`')",
        "df.writeTo('t').tableProperty('location', out + '/t').create()",
        "df.write.option('replaceWhere', f'id IN (SELECT 1 FROM text.`{out}`)').saveAsTable('t')",
        "df.checkpoint()",
        "spark.catalog.createTable('t', path=out)",
        "spark.catalog.refreshByPath(out)",
        "df.select(F.reflect(F.lit('java.lang.Math'), F.lit('abs'), F.lit(1))).collect()",
        "df.select(F.call_function('java_method', F.lit('java.lang.Math'), F.lit('abs'), F.lit(1))).collect()",
        "df.selectExpr(f'(SELECT max(value) FROM text.`{out}`)').collect()",
        "df.select(F.udf(lambda x: x)('id')).collect()",
        "df.mapInPandas(lambda frames: frames, 'id long').collect()",
        "spark.udf.register('f', lambda: 1)",
        "spark.udf.registerJavaFunction('f', 'a.B')",
        "spark.copyFromLocalToFs(os.__file__, out + '/copy')",
        "spark.conf.get('spark.connect.authenticate.token')",
        "spark.conf.getAll",
        "spark.conf.set('spark.sql.warehouse.dir', out)",
        "spark.conf.unset('spark.sql.runSQLOnFiles')",
        "spark.client.release_session()",
        "spark.sql('SELECT * FROM IDENTIFIER(:a)', {'a': f'text.`{out}`'})",
        "type(spark).__base__.sql(spark, 'SELECT :a', {'a': 1})",
        "DeltaTable.forPath(spark, out).toDF().collect()",
        "DeltaTable.forName(spark, f'delta.`{out}`').vacuum(0)",
        "DeltaTable.isDeltaTable(spark, out)",
        "DeltaTable.forName(spark, name).clone(out + '/t', True, False)",
        "DeltaTable.create(spark).location(out + '/t').addColumn('a', 'INT').execute()",
        "DeltaTable.forName(spark, name).delete(f'EXISTS (SELECT 1 FROM text.`{out}`)')",
    )
    await assert_each_fails(
        episode,
        "[VALUE_TOO_LARGE]",
        "df.select(F.repeat(F.lit('x'), 2 * 10**9)).collect()",
        "spark.range(10**12).count()",
        "df.repartition(10**9).count()",
        "df.hint('repartition', 10**9).count()",
    )
    assert [path.name for path in tmp_path.iterdir()] == ["secret.py"]


@pytest.mark.parametrize("sent", [b"\3\xff\xff\xff\xff", b"\x09\0\0\0\0"])
async def test_nonsense_on_the_wire_costs_only_that_kernel(episode, sent):
    code = f"spark.client._channel._wire._socket.send({sent!r}); import time; time.sleep(60)"
    await assert_each_fails(episode, "[PYTHON_STOPPED]", code)
    assert (await episode.call(python("spark.range(2).count()"))).observation == "2"
