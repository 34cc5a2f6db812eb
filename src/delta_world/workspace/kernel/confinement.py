"""Confine a kernel with Linux: Landlock for what it can read, seccomp for the system calls that it can make."""

import ctypes
import errno
import fcntl
import functools
import importlib.util
import os
import resource
import signal
import subprocess
import sys
import sysconfig
import termios
import zoneinfo
from collections.abc import Iterator
from pathlib import Path

from delta_world.workspace.kernel.wire import MAX_OUTPUT_BYTES

_LANDLOCK_ABI = 3
"""The first that can forbid truncating a file."""

_PACKAGES = ("pyspark", "delta", "pandas", "numpy", "pyarrow")
_SYSTEM_FILES = ("/etc/ld.so.cache", "/dev/urandom", "/dev/null", "/usr/lib64")

# Absent: sockets, processes, other processes' memory, and all that changes a file without opening it.
_SYSTEM_CALLS = """
    read readv pread64 write writev lseek close dup dup2 dup3 open openat getdents64 getcwd
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat
    recvfrom sendto poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    brk mmap munmap mremap mprotect madvise futex set_robust_list rseq membarrier sched_yield sched_getaffinity getcpu
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer pause exit exit_group
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage getrandom
    getpid gettid getuid geteuid getgid getegid uname
"""
_FILE_CONTROLS = (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL)
_CLONE_THREAD = 0x10000
_PR_SET_PDEATHSIG = 1
_CAPABILITY_VERSION = 0x20080522
_TRIAL = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import confine; confine(256, [])"


@functools.cache
def gaps() -> list[str]:
    """What this system lacks to confine a kernel. A container can have both features and forbid their use."""
    if missing := missing_features():
        return missing
    trial = subprocess.run([sys.executable, "-I", "-c", _TRIAL, *sys.path], capture_output=True, text=True, check=False)
    cause = trial.stderr.strip().rpartition("\n")[2] or f"status {trial.returncode}"
    return [f"the permission to use Landlock and seccomp ({cause})"] if trial.returncode else []


def missing_features() -> list[str]:
    """It also loads the libraries that `confine` needs."""
    return [gap for gap in (_landlock_gap(), _seccomp_gap()) if gap]


def confine(memory_mb: int, readable: list[Path]) -> None:
    """Confine this process, which has just been forked, for good. It raises rather than leave any part out."""
    if missing := missing_features():
        raise RuntimeError(f"Python cannot be confined without {' and '.join(missing)}.")
    if len(list(Path("/proc/self/task").iterdir())) != 1:
        raise RuntimeError("A library started a thread, which would not be confined.")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_OUTPUT_BYTES, MAX_OUTPUT_BYTES))
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + memory_mb * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (size, size))
    libc = ctypes.CDLL(None)
    libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())  # Root's powers: none.
    libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    _restrict_files(readable)
    _restrict_system_calls()


def readable_paths() -> list[Path]:
    """Python, its libraries and the system's, without any copy of this package: it holds the expected answers."""
    specs = filter(None, map(importlib.util.find_spec, _PACKAGES))
    sites = {Path(str(spec.origin)).resolve().parents[1] for spec in specs}
    library = Path(sysconfig.get_path("stdlib")).resolve()
    paths = [path for site in sites for path in site.iterdir() if not path.name.startswith(("delta_world", "_"))]
    paths += [path for site in sites for path in site.glob("_*.so")]
    paths += [path for path in library.iterdir() if not path.name.endswith("-packages")]
    paths += [*library.parent.glob("*.so*"), *map(Path, (*_SYSTEM_FILES, *zoneinfo.TZPATH))]
    paths += [Path(root, sysconfig.get_config_var("MULTIARCH") or "none") for root in ("/lib", "/usr/lib")]
    own = Path(__file__).resolve().parents[2]
    return [path for root in paths if root.exists() for path in _without(root.resolve(), own)]


def _without(root: Path, hidden: Path) -> Iterator[Path]:
    if root in hidden.parents:
        for child in root.iterdir():
            if not child.is_symlink():
                yield from _without(child, hidden)
    elif not root.is_relative_to(hidden):
        yield root


@functools.cache
def _landlock_gap() -> str | None:
    if sys.platform != "linux":
        return "Landlock"
    import landlockpy

    usable = landlockpy.supported() and landlockpy.abi_version() >= _LANDLOCK_ABI
    return None if usable else "Landlock (Linux 6.2 or later, with Landlock enabled)"


@functools.cache
def _seccomp_gap() -> str | None:
    try:
        import pyseccomp
    except (ImportError, RuntimeError, OSError):
        return "seccomp (the libseccomp library)"
    return None if pyseccomp.get_api() >= 2 else "seccomp"


def _restrict_files(readable: list[Path]) -> None:
    """No rule allows a port, so where Landlock knows TCP, signals and abstract sockets it forbids them too."""
    from landlockpy import AccessFS, Ruleset, Scope

    with Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as rules:
        for path in readable:
            rules.allow_path(path, AccessFS.READ_FILE | AccessFS.READ_DIR if path.is_dir() else AccessFS.READ_FILE)
        rules.allow_path(os.devnull, AccessFS.WRITE_FILE)
        rules.restrict()


def _restrict_system_calls() -> None:
    import pyseccomp as seccomp
    from pyseccomp import ALLOW, EQ, Arg

    calls = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    for name in _SYSTEM_CALLS.split():
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
            calls.add_rule(ALLOW, name)
    for command in _FILE_CONTROLS:
        calls.add_rule(ALLOW, "fcntl", Arg(1, EQ, command))
    for request in (termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO):
        calls.add_rule(ALLOW, "ioctl", Arg(1, EQ, request))
    for name in ("kill", "tgkill"):
        calls.add_rule(ALLOW, name, Arg(0, EQ, os.getpid()))
    calls.add_rule(ALLOW, "prlimit64", Arg(0, EQ, 0), Arg(2, EQ, 0))
    calls.add_rule(ALLOW, "clone", Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD))
    # A filter cannot read clone3's flags. Told that there is no such call, libc uses clone.
    calls.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    calls.load()
