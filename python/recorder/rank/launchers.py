"""Scripts that start their own ranks.

Every rank runs the whole script, and where that would start one process for each rank, it runs just its
own one's function. The first rank of each node then goes on as the parent, once the others are done.
"""

import inspect
import multiprocessing.process
from types import SimpleNamespace
from typing import Any

import torch.multiprocessing

from . import devices, groups, leaving, link, store
from .patch import Function, constant, replace, wrap

_rounds = 0
_has_started_others = False


def is_out_of_sight() -> bool:
    """Whether the script's ranks may be processes that we do not see."""
    return _has_started_others and not groups.has_been_used()


def _run_own(function: Function, *args: object, **kwargs: object) -> None:
    global _rounds
    link.note(
        "each rank ran the script from its start, and took the place of one of the processes started here"
    )
    try:
        function(*args, **kwargs)
    except SystemExit as exit:
        if exit.code:
            raise
    leaving.send_all_data()
    _rounds += 1
    is_parent = devices.local_rank() == 0
    store.meet_at(f"done{_rounds}", range(link.rank, link.rank + devices.per_node) if is_parent else ())
    if not is_parent:
        leaving.wind_down()
        leaving.finish()


def _spawn(
    fn: Function, args: tuple[object, ...] = (), nprocs: int = 1, join: bool = True, *_: Any, **__: Any
) -> Any:
    if nprocs != devices.per_node:
        nodes = link.ranks // devices.per_node
        flags = f"--ranks {nprocs * nodes}" + f" --nodes {nodes}" * (nodes > 1)
        raise ValueError(f"the script starts {nprocs} processes, so it needs `collcheck record {flags}`")
    if _rounds:
        link.unsupported("starting the ranks a second time")
    _run_own(fn, devices.local_rank(), *args)
    return None if join else SimpleNamespace(join=constant(True), pids=constant([]), processes=[])


def _rank_argument(process: Any) -> int | None:
    """The rank that a process is started as, if its function has a parameter for that."""
    try:
        given = inspect.signature(process._target).bind(*process._args, **process._kwargs).arguments
    except (TypeError, ValueError):
        return None
    ranks = (given.get(name) for name in ("rank", "global_rank", "local_rank"))
    return next((rank for rank in ranks if isinstance(rank, int)), None)


def install() -> None:
    for name in ("spawn", "start_processes"):
        replace(torch.multiprocessing, name, _spawn)

    @wrap(multiprocessing.process.BaseProcess, "start")
    def _(old: Function, process: Any) -> None:
        global _has_started_others
        rank = _rank_argument(process) if link.is_rank and (_rounds or not groups.has_been_used()) else None
        if rank is None:
            _has_started_others |= not process.daemon
            old(process)
            return
        if rank >= link.ranks:
            raise ValueError(
                f"the script starts a rank {rank}, so it needs a larger `collcheck record --ranks`"
            )
        done = constant(0)
        process._popen = SimpleNamespace(poll=done, wait=done, terminate=done, kill=done, close=done, pid=0)
        # It may count the ranks of its node, or those of all.
        if rank in (link.rank, devices.local_rank()):
            _run_own(process._target, *process._args, **process._kwargs)
