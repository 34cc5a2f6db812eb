"""The jars that Spark needs for Delta Lake: fetched once, checked, and kept in the user's cache folder."""

import hashlib
import subprocess
import tempfile
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from delta_world.core.errors import UserError


@dataclass(frozen=True)
class Jar:
    group: str
    name: str
    version: str
    sha256: str

    @property
    def file_name(self) -> str:
        return f"{self.name}-{self.version}.jar"

    def is_at(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


JARS = (
    Jar(
        "io.delta", "delta-spark_4.1_2.13", "4.4.1", "ef0e152d6f43a22a4fed7b65a1b7508cee1e20a70f7d301fb53c6a9225e1b979"
    ),
    Jar("io.delta", "delta-storage", "4.4.1", "f585818d646cb3625b305270ec24f3e6f0b6ea63ed9bac1ae8f340f8faaeae8f"),
    Jar(
        "io.delta",
        "delta-connect-server_4.1_2.13",
        "4.4.1",
        "c20d92b44d7f27351eacdceb24944936cc2e444d6a105491fb9144da75e58446",
    ),
    Jar(
        "io.delta",
        "delta-connect-common_4.1_2.13",
        "4.4.1",
        "9bed524503e393b16f6ad4d3602d1e38b384ec7994de0c68e7071709a57e1dfd",
    ),
    Jar(
        "com.google.protobuf",
        "protobuf-java",
        "4.33.0",
        "6c50b4323a101dfd7b8aea209337ac49ecf5d8e33e0b210b196fc654291ed2cc",
    ),
    # Hadoop's own local file system starts a `chmod` process for every file it writes.
    Jar(
        "com.globalmentor",
        "hadoop-bare-naked-local-fs",
        "0.1.0",
        "e0cc30fb0531eb0b59468dc0abf5b257533d2365b5e9f45e795edd707aa78c62",
    ),
)


def user_cache() -> Path:
    return user_cache_path("delta-world")


def spark_jars() -> Path:
    """The folder of Spark's own jars, inside the pyspark package."""
    return Path(str(distribution("pyspark").locate_file("pyspark/jars")))


def ensure_jars(java: Path, folder: Path | None = None, jars: tuple[Jar, ...] = JARS) -> list[Path]:
    """Give the jars' paths, first fetching any that is missing or damaged."""
    folder = folder or user_cache() / "jars"
    paths = [folder / jar.file_name for jar in jars]
    for jar, path in zip(jars, paths, strict=True):
        if not jar.is_at(path):
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / ".lock"):
                if not jar.is_at(path):
                    _fetch(java, jar, path)
    return paths


def _fetch(java: Path, jar: Jar, path: Path) -> None:
    ivy = next(spark_jars().glob("ivy-*.jar"))
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        fetched = Path(scratch, jar.file_name)
        command = [str(java), f"-Divy.default.ivy.user.dir={scratch}", "-jar", str(ivy), "-notransitive"]
        command += ["-confs", "master", "-dependency", jar.group, jar.name, jar.version]
        command += ["-retrieve", f"{scratch}/[artifact]-[revision].[ext]"]
        subprocess.run(command, cwd=scratch, capture_output=True, check=False)
        if not fetched.exists():
            raise UserError(
                f"Could not download {jar.group}:{jar.name}:{jar.version}. Check the network, "
                f"or put {jar.file_name} into {path.parent} yourself."
            )
        if not jar.is_at(fetched):
            raise UserError(f"The downloaded {jar.file_name} does not have its pinned checksum, so it was not used.")
        fetched.replace(path)
