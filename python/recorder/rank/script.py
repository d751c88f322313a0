"""Runs the user's script as one rank, much as `python` would."""

import contextlib
import gc
import importlib
import os
import runpy
import socket
import sys
import threading
import traceback
import warnings
from typing import Any, NoReturn

import torch

from .. import starters, whereabouts
from ..events import Ending
from ..job import Job
from . import (
    autocast,
    batch_norm,
    channel,
    collectives,
    compiler,
    contents,
    conversions,
    cuda,
    devices,
    failures,
    fakes,
    flex,
    forking,
    futures,
    gpu_only,
    graphs,
    groups,
    host_reads,
    hosts,
    launchers,
    leaving,
    link,
    missing_reads,
    operators,
    pipelines,
    placement,
    pools,
    reductions,
    rng,
    site,
    threads,
    work,
)
from .patch import Function, wrap

_SEED = 0x5EED


def preload() -> None:
    """Imports, once for all ranks of a starter, what nearly every script ends up importing."""
    for name in ("torch._dynamo", "torch.utils._device"):
        importlib.import_module(name)
    gc.freeze()
    gc.enable()


def run(job: Job, links: dict[int, socket.socket]) -> NoReturn:
    """In a starter, for the ranks that it has these sockets of."""
    try:
        first = min(links)
        link.connect(links[first], first, job.ranks)
        # Until they are forked, a read of these shows that ranks can differ from there on.
        os.environ.update(starters.own_variables(job, first))
        _install(job)
        if job.shapes_only and len(links) > 1:
            forking.put_off(lambda: _become_rank(job, links))
        else:
            _become_rank(job, links)
    except BaseException:
        link.end(Ending("unsupported", None, f"this build of PyTorch:\n{traceback.format_exc()}"))
    with operators.observed():
        ending = _run(job)
    forking.fork()
    if not link.is_rank:
        # The script has forked, and this is its child.
        os._exit(ending.state != "finished")
    if ending.state == "finished":
        if launchers.is_out_of_sight():
            link.unsupported(
                "ranks that the script starts in this way; use torchrun's variables or `mp.spawn`"
            )
        leaving.finish()
    link.end(ending)


def _become_rank(job: Job, links: dict[int, socket.socket]) -> None:
    rank = starters.become_ranks(job, links)
    link.connect(links[rank], rank, job.ranks)
    whereabouts.answer_in(job.folder)
    # Ranks that the script does not seed must differ, as separate processes do, and yet runs should repeat.
    for generator in (torch.default_generator, rng.generator):
        if generator.initial_seed() == _SEED:
            generator.manual_seed(_SEED + rank)
    for name in ("random", "numpy.random"):
        with contextlib.suppress(ImportError):
            importlib.import_module(name).seed(_SEED + rank)


def _install(job: Job) -> None:
    channel.max_calls, devices.per_node = job.max_calls, job.ranks_per_node
    hosts.install(job)
    with warnings.catch_warnings():
        # PyTorch warns of each kernel that is replaced.
        warnings.simplefilter("ignore")
        if job.shapes_only:
            contents.turn_on()
            for sparing in (missing_reads, conversions, fakes):
                sparing.install()
        for module in (
            threads,
            cuda,
            autocast,
            graphs,
            pools,
            placement,
            operators,
            host_reads,
            work,
            futures,
            groups,
            collectives,
            reductions,
            pipelines,
            batch_norm,
            launchers,
            compiler,
            gpu_only,
        ):
            module.install()
        if job.shapes_only:
            flex.install()
    for generator in (torch.default_generator, rng.generator):
        generator.manual_seed(_SEED)
    # C++ counts the real GPUs once, and must do so while they are hidden.
    getattr(torch._C, "_cuda_getDeviceCount", int)()
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(job.ranks_per_node)))

    @wrap(threading, "excepthook")
    def _(old: Function, failure: Any) -> None:
        if failure.exc_type is not SystemExit:
            link.gap(f"a thread died of {failure.exc_type.__name__}, so the rest of its calls are missing")
        old(failure)

    exit_at_once = os._exit

    def exit_after_sending(status: int) -> NoReturn:
        if link.is_rank:
            leaving.report_the_rest()
            link.send()
        exit_at_once(status)

    os._exit = exit_after_sending


def _run(job: Job) -> Ending:
    name, sys.argv = job.command[0], list(job.command)
    sys.path.insert(0, os.getcwd() if job.is_module else os.path.dirname(os.path.realpath(name)))
    # As under `python`, the script's variables outlive its threads and its `atexit` functions.
    variables: object = None
    try:
        try:
            gpu_only.stand_ins.load(job.stand_ins)
            if job.is_module:
                variables = runpy.run_module(name, run_name="__main__", alter_sys=True)
            else:
                variables = runpy.run_path(os.path.abspath(name), run_name="__main__")
        except SystemExit as exit:
            variables = site.outermost_globals(exit)
            if exit.code not in (None, 0):
                reason = f"status {exit.code}" if isinstance(exit.code, int) else f"the message: {exit.code}"
                return Ending("failed", None, f"it exited with {reason}")
        if link.is_rank:
            leaving.wind_down()
            # This flushes the files that the script has left open.
            del variables
            gc.collect()
    except torch._dynamo.exc.TorchDynamoException as error:
        return Ending("unsupported", None, f"tracing this on CPUs: {str(error).partition(os.linesep)[0]}")
    except BaseException as error:
        return failures.ending_of(error)
    return Ending("finished")
