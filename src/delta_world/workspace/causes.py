"""Tell our own failures from a statement's, by the Java exceptions behind Spark's error."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 4095

_BROKEN_CLASS = {"java.lang.LinkageError", "java.util.ServiceConfigurationError"}
"""A jar or a native library is missing or does not fit. A wrong name in a statement is a ClassNotFoundException."""
_IO = {
    "java.io.IOException",
    "java.io.UncheckedIOException",
    "java.io.IOError",
    "org.apache.hadoop.fs.FSError",
    # Compression libraries are unpacked into the server's folder when they are first used.
    "org.xerial.snappy.SnappyError",
}
_BAD_VALUE = {
    "com.fasterxml.jackson.core.JacksonException",
    "java.io.CharConversionException",
    "java.io.NotSerializableException",
    "java.io.UTFDataFormatException",
    "java.io.UnsupportedEncodingException",
    "java.nio.charset.CharacterCodingException",
}
"""Java counts these as I/O errors, though no file is involved."""
_NOT_FOUND = {"java.io.FileNotFoundException", "java.nio.file.NoSuchFileException"}
# Java raises FileNotFoundException whyever a file does not open, and ends the message with the reason.
_OTHER_REASON = re.compile(r" \((?!No such file)[^()/]+\)$")


class Cause(NamedTuple):
    """A Java exception."""

    types: list[str]
    """Its class, and then those that it extends."""
    error_class: str
    sql_state: str
    message: str


def our_failure(causes: Sequence[Cause], folder: Path) -> str | None:
    """The message of the fault of I/O or of Spark's install among an error's causes, outermost first.

    None if it is the episode's own doing: an episode can delete files in its `folder`, as VACUUM does, and ask for a
    path there that no file system takes.
    """
    for cause in reversed(causes):
        types, message = set(cause.types), cause.message
        if cause.error_class == "SPILL_OUT_OF_MEMORY" or types & _BROKEN_CLASS:
            return message
        if not types & _IO:
            continue
        if types & _BAD_VALUE:
            return None
        # Only the end of the folder's path is sure to be spelled the same in a URI.
        _, in_folder, rest = message.rpartition(f"{folder.parent.name}/{folder.name}/")
        if in_folder and _is_impossible(f"{folder}/{rest}"):
            return None
        missing = types & _NOT_FOUND and (cause.error_class or not _OTHER_REASON.search(message))
        of_the_server = folder.parent.name in message and not in_folder
        return None if missing and not of_the_server else message
    return None


def _is_impossible(path: str) -> bool:
    """A partition's value becomes a folder's name. The path may be followed by a few words."""
    encoded = path.encode()
    too_long = len(encoded) > _MAX_PATH_BYTES or any(len(name) > MAX_NAME_BYTES for name in encoded.split(b"/"))
    return too_long or b"\0" in encoded
