"""Forks a starter's ranks as late as the script allows, so that they share the memory of its imports.

The starter runs the script for all of them, up to the first thing that can tell one rank from another.
"""

import builtins
import contextlib
import fcntl
import functools
import gc
import importlib
import io
import os
import random
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Callable, ItemsView
from typing import Any

import torch

from . import link
from .patch import Function

_OWN_VARIABLES = {"RANK", "LOCAL_RANK", "ROLE_RANK", "GROUP_RANK", "HOSTNAME"}
# What each process would do for itself, and get its own answer from.
_OWN_DEEDS: dict[object, str] = {
    os: "urandom mkdir remove unlink rmdir rename replace system",
    random: "_urandom",
    random.Random: "__init__",
    socket.socket: "__init__",
    subprocess.Popen: "__init__",
    torch: "initial_seed seed get_rng_state",
}

_become_ranks: Callable[[], None] | None = None
_undoing = contextlib.ExitStack()


def put_off(become_ranks: Callable[[], None]) -> None:
    global _become_ranks
    _become_ranks = become_ranks
    del link.rank
    vars(link)["__getattr__"] = _member_of_link
    for owner, name in ((link, "send"), (os, "fork"), (os, "_exit"), (threading.Thread, "start")):
        _fork_before(owner, name, lambda *_: True)
    for name in ("__getitem__", "__setitem__", "__delitem__"):
        _fork_before(type(os.environ), name, _is_own_variable)
    _fork_before(os, "getpid", lambda: sys._getframe(2).f_globals.get("__name__") != "logging" and _counts())
    _fork_before(os, "open", lambda _, flags=os.O_RDWR, *rest: flags & os.O_ACCMODE and _counts())
    for opener in (builtins, io):
        _fork_before(opener, "open", lambda _=None, mode="r", *rest: set(mode) - set("rbt") and _counts())
    deeds = {owner: names.split() for owner, names in _OWN_DEEDS.items()}
    for module in ("random", "numpy.random"):
        with contextlib.suppress(ImportError):
            members = vars(drawing := importlib.import_module(module))
            functions = [name for name in members["__all__"] if _is_function(members.get(name))]
            deeds.setdefault(drawing, []).extend(functions)
    for doer, names in deeds.items():
        for name in names:
            _fork_before(doer, name, _counts)


def fork() -> None:
    """Returns in each rank."""
    global _become_ranks
    if _become_ranks is not None:
        become_ranks, _become_ranks = _become_ranks, None
        _undoing.close()
        # A collection would write to every page.
        gc.freeze()
        become_ranks()
        _reopen_files()


def _member_of_link(name: str) -> Any:
    if name != "rank":
        raise AttributeError(name)
    fork()
    return vars(link)[name]


def _is_own_variable(_: object, key: str, *value: object) -> bool:
    if key not in _OWN_VARIABLES:
        return False
    # Packages look through `os.environ.items()` for settings of their own.
    return sys._getframe(2).f_code is not ItemsView.__iter__.__code__ or _counts()


def _is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, type)


def _fork_before(owner: object, name: str, is_needed: Function) -> None:
    old = getattr(owner, name)

    def watched(*args: Any, **kwargs: Any) -> Any:
        modes = [kwargs["mode"]] if name == "open" and isinstance(kwargs.get("mode"), str) else []
        if _become_ranks is not None and is_needed(*args, *modes):
            fork()
        return old(*args, **kwargs)

    # Like a built-in function, it must not become a method of a class that keeps it.
    new = functools.wraps(old)(watched if isinstance(owner, type) else functools.partial(watched))
    setattr(owner, name, new)

    @_undoing.callback
    def _() -> None:
        # The script may have put something of its own there.
        if getattr(owner, name) is new:
            setattr(owner, name, old)


def _counts(*_: object) -> bool:
    """What an installed package does to probe the machine, while it is imported, does not."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name != "<module>":
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return False
        frame = frame.f_back
    return frame.f_globals.get("__name__") == "__main__" or "-packages" not in frame.f_code.co_filename


def _reopen_files() -> None:
    """Forked processes would otherwise share their position in each."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor > 2 and stat.S_ISREG(os.fstat(descriptor).st_mode):
                own = os.open(f"/proc/self/fd/{descriptor}", fcntl.fcntl(descriptor, fcntl.F_GETFL))
                os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, descriptor, os.get_inheritable(descriptor))
                os.close(own)
