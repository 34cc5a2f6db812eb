"""One Spark Connect server with Delta Lake, in a Java process that dies with its parent."""

import logging
import os
import secrets
import shutil
import subprocess
import threading
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import grpc
from py4j.java_gateway import GatewayParameters, JavaGateway
from py4j.protocol import Py4JError
from pyspark.sql.connect import proto
from pyspark.sql.connect.proto.base_pb2_grpc import SparkConnectServiceStub

from delta_world.core.errors import InfrastructureError
from delta_world.workspace.jars import ensure_jars, spark_jars
from delta_world.workspace.java import find_java
from delta_world.workspace.patches import write_patches
from delta_world.workspace.spark_conf import Profile
from delta_world.workspace.work_clock import WorkClock

USER = "agent"

# py4j logs a traceback for every call that meets a dead server, at times on the root logger, and raises as well.
logging.getLogger("py4j").setLevel(logging.CRITICAL)
logging.getLogger().addFilter(lambda record: record.module != "java_gateway")

# With no appender, Spark would take the log for unconfigured and write megabytes a minute.
_NO_LOGGING = """\
rootLogger.level = off
rootLogger.appenderRef.none.ref = none
appender.none.type = Null
appender.none.name = none
"""

_OUT_OF_MEMORY_STATUS = 3
_EXIT_S = 5

_OVERRIDES = "overrides"
"""A folder that is first on the class path."""


class SparkServer:
    """Starts the server and holds py4j's handle on it, for what Spark Connect has no message for."""

    def __init__(self, folder: Path, heap_mb: int, profile: Profile) -> None:
        (folder / _OVERRIDES).mkdir(parents=True)
        self._token = secrets.token_hex(16)
        self.credentials = (("authorization", f"Bearer {self._token}"),)
        self._log = folder / "java.log"
        self._model_cache = folder / "spark_connect_model_cache"
        # py4j would ask the server about each part of a name, every time.
        self.java_class = cache(lambda name: getattr(self.jvm, name))
        self.scala_object = cache(lambda name: getattr(self.java_class(f"{name}$"), "MODULE$"))
        self._session_lock = threading.Lock()
        self._process = self._launch(folder, heap_mb, profile)
        try:
            self.clock = WorkClock(self._process.pid)
            self.jvm = self._start_spark(self._attach(), folder, profile).jvm
            self._find_connect()
        except (Py4JError, ValueError) as error:
            self.stop()
            cause = self._log.read_text(errors="replace").strip()[-500:] or str(error)[:500]
            raise InfrastructureError(f"The Spark server did not start: {cause}") from error
        except BaseException:
            self.stop()
            raise

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def answers(self, timeout_s: float) -> bool:
        """Whether it answers a request in time. A refusal of this empty one is an answer."""
        try:
            self.stub.Config(proto.ConfigRequest(), metadata=self.credentials, timeout=timeout_s)
        except grpc.RpcError as error:
            return error.code() not in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE)
        return True

    def exhausted_its_heap(self) -> bool:
        """Its connections close a moment before it has ended."""
        if not self.answers(_EXIT_S):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_S)
        return self._process.poll() == _OUT_OF_MEMORY_STATUS

    def stop(self) -> None:
        """Nothing in the server is worth saving, so it is simply killed."""
        with self._process:
            self._process.kill()

    def new_catalog(self) -> Any:
        """A Java session with an empty catalog of its own, for `open_session` to build on."""
        base = self.jvm.org.apache.spark.sql.classic.SparkSession(self._context)
        # Each catalog brings a listener for Spark's web pages, and every event would go to all of them.
        self._context.removeSparkListener(base.sharedState().statusStore().listener().get())
        return base

    def open_session(self, catalog: Any) -> tuple[str, Any]:
        """Open a Connect session on a catalog. Gives its id and Connect's `SessionHolder`."""
        session_id = str(uuid.uuid4())
        with self._session_lock:
            self._base_session.set(self._sessions, self.some(catalog))
            holder = self._connect.getOrCreateIsolatedSession(USER, session_id, self.scala_object("scala.None"))
        return session_id, holder

    def close_session(self, session_id: str) -> None:
        key = self.scala_object("org.apache.spark.sql.connect.service.SessionKey").apply(USER, session_id)
        self._sessions.closeSession(key, False)
        # Spark makes a folder for every session's ML models, and only empties it.
        shutil.rmtree(self._model_cache / session_id, ignore_errors=True)

    def some(self, value: Any) -> Any:
        return self.scala_object("scala.Some").apply(value)

    def _launch(self, folder: Path, heap_mb: int, profile: Profile) -> subprocess.Popen[bytes]:
        java = find_java()
        class_path = os.pathsep.join([_OVERRIDES, f"{spark_jars()}/*", *map(str, ensure_jars(java))])
        (folder / "log4j2.properties").write_text(_NO_LOGGING)
        for resource in profile.emptied_resources:
            (folder / _OVERRIDES / resource).write_text("<configuration/>")
        command = [str(java), f"-Xmx{heap_mb}m", f"-Xms{heap_mb // 2}m", *profile.java_options, f"-Duser.name={USER}"]
        command += [f"-Djava.io.tmpdir={folder}", "-Dlog4j2.configurationFile=log4j2.properties"]
        # The server exits when its standard input closes, which the system does even if we are killed.
        command += ["-cp", class_path, "py4j.GatewayServer", "--die-on-broken-pipe", "--enable-auth", "0"]
        environment = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost", "LANG": "C.UTF-8"}
        environment |= {"SPARK_USER": USER, "HADOOP_USER_NAME": USER, "PATH": os.defpath}
        with self._log.open("wb") as log:
            return subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )

    def _attach(self) -> JavaGateway:
        assert self._process.stdout is not None
        port = int(self._process.stdout.readline())
        token = self._process.stdout.readline().decode().strip()
        gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token))
        # Nobody reads that pipe from here on, and a full one would block the server.
        gateway.jvm.System.setOut(gateway.jvm.System.err)
        return gateway

    def _start_spark(self, first: JavaGateway, folder: Path, profile: Profile) -> JavaGateway:
        write_patches(first.jvm, profile.patches, folder / _OVERRIDES)
        builder = first.jvm.org.apache.spark.sql.classic.SparkSession.builder()
        own = {"spark.sql.warehouse.dir": str(folder / "warehouse"), "spark.connect.authenticate.token": self._token}
        for key, value in {**profile.conf, **own}.items():
            builder.config(key, value)
        builder.getOrCreate()
        first.jvm.Databricks.addProperties()
        # On a thread with no active session, Spark's parser and catalogs silently use Spark's defaults in place of our
        # settings. The threads of a gateway that is started from this one inherit its session.
        second = first.jvm.py4j.GatewayServer.GatewayServerBuilder().javaPort(0).authToken(self._token).build()
        second.start()
        return JavaGateway(gateway_parameters=GatewayParameters(port=second.getListeningPort(), auth_token=self._token))

    def _find_connect(self) -> None:
        self._context = self.jvm.org.apache.spark.sql.classic.SparkSession.getActiveSession().get().sparkContext()
        self._connect = self.scala_object("org.apache.spark.sql.connect.service.SparkConnectService")
        options = [("grpc.max_receive_message_length", 2**27), ("grpc.max_metadata_size", 2**20)]
        options += [("grpc.enable_http_proxy", 0)]
        self.stub = SparkConnectServiceStub(grpc.insecure_channel(f"127.0.0.1:{self._connect.localPort()}", options))
        self._sessions = self._connect.sessionManager()
        # Connect derives every session from this one private field, and has no setting for it.
        self._base_session = self._sessions.getClass().getDeclaredField("_baseSession")
        self._base_session.setAccessible(True)
