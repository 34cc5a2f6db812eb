import dataclasses

import pytest

from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.workspace.fixture import Fixture
from delta_world.workspace.jars import JARS, ensure_jars, spark_jars
from delta_world.workspace.java import find_java
from delta_world.workspace.workspace import Workspace

SMALLEST = JARS[-1]


def test_a_missing_java_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(UserError, match=f"Java 17 or 21, but {tmp_path}/bin/java does not run"):
        find_java()


def test_a_java_of_another_version_is_named(monkeypatch, tmp_path):
    java = tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_402\"' >&2\n")
    java.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(UserError, match="is Java 8"):
        find_java()


def test_a_damaged_jar_is_fetched_again_and_a_whole_one_is_not(tmp_path):
    (tmp_path / SMALLEST.file_name).write_bytes(b"half a download")
    [path] = ensure_jars(find_java(), tmp_path, (SMALLEST,))
    assert SMALLEST.is_at(path)
    assert ensure_jars(tmp_path / "no-java", tmp_path, (SMALLEST,)) == [path]


def test_a_download_with_another_checksum_is_not_kept(tmp_path):
    with pytest.raises(UserError, match="pinned checksum"):
        ensure_jars(find_java(), tmp_path, (dataclasses.replace(SMALLEST, sha256="0" * 64),))
    assert not list(tmp_path.rglob("*.jar"))


def test_a_jar_that_spark_lacks_is_our_failure(monkeypatch, tmp_path):
    slimmed = tmp_path / "jars"
    slimmed.mkdir()
    for jar in spark_jars().glob("*.jar"):
        if not jar.name.startswith("hive-"):
            (slimmed / jar.name).symlink_to(jar)
    monkeypatch.setattr("delta_world.workspace.server.spark_jars", lambda: slimmed)
    workspace = Workspace(WorkspaceSettings(cache_dir=tmp_path, heap_mb=1024))
    try:
        with workspace.built(Fixture(())) as sandbox, pytest.raises(InfrastructureError, match="hive"):
            sandbox.run_script("CREATE TABLE t (a INT)")
    finally:
        workspace.stop()
