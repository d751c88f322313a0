"""Makes sure that no process outlives the command, nor any file of one in /dev/shm.

The command holds the other end of the reaper's standard input, so that closes however the command
ends. The reaper imports little and runs none of the script, so it is always ready to act.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import sys
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Orphans below this process become its children, even those that left the process group (prctl(2))."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def note_processes(folder: Path) -> None:
    """Tells the reaper of this process and of all that it forks, since others may collect their status."""

    def note() -> None:
        with contextlib.suppress(OSError), (folder / "pids").open("a") as pids:
            pids.write(f"{os.getpid()}\n")

    note()
    os.register_at_fork(after_in_child=note)


def stand_guard(folder: Path) -> None:
    """Returns in a child. This process waits for it or the command to end, then kills all below it."""
    adopt_orphans()
    wakeup, alarm = os.pipe()
    os.set_blocking(alarm, False)
    child = os.fork()
    if child == 0:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.close(wakeup)
        os.close(alarm)
        # A background process that writes to the terminal may otherwise be stopped.
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        note_processes(folder)
        return
    with contextlib.suppress(OSError):
        os.setpgid(child, child)
    signal.set_wakeup_fd(alarm)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    is_abandoned = False
    while os.waitpid(child, os.WNOHANG)[0] == 0:
        is_abandoned = 0 in select.select([0, wakeup], [], [])[0]
        if is_abandoned or set(os.read(wakeup, 256)) != {signal.SIGCHLD}:
            break
    _remove_openmp_files([*_kill_all(child), *_noted_processes(folder)])
    if is_abandoned:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _kill_all(group: int) -> list[int]:
    """Returns the processes whose status it collected."""
    ended = []
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            for child in _children():
                with contextlib.suppress(OSError):
                    os.kill(child, signal.SIGKILL)
            ended.append(os.wait()[0])
    return ended


def _noted_processes(folder: Path) -> list[int]:
    try:
        return list(map(int, (folder / "pids").read_text().split()))
    except OSError:
        return []


def _remove_openmp_files(pids: list[int]) -> None:
    """LLVM's OpenMP makes one in each process, and removes it only if that exits in the usual way."""
    for pid in pids:
        # The number may since have been given to a stranger.
        if not Path(f"/proc/{pid}").exists():
            with contextlib.suppress(OSError):
                Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}").unlink()


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            # The state and the parent follow the name, which is in parentheses (proc_pid_stat(5)).
            if int(stat.read_bytes().rpartition(b") ")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found
