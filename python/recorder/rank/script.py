"""Runs the user's script as one rank, much as `python` would."""

import atexit
import contextlib
import gc
import importlib
import os
import re
import runpy
import socket
import sys
import threading
import traceback
import warnings
import weakref
from typing import Any, NoReturn

import torch

from .. import starters, whereabouts
from ..events import Ending
from ..job import Job
from . import (
    allocator,
    autocast,
    batch_norm,
    channel,
    collectives,
    compiler,
    contents,
    conversions,
    cuda,
    devices,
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

# Frames that are in a traceback only because of how we run the script.
_PLUMBING = ("<frozen runpy>", "/runpy.py", "/torch/overrides.py", "/torch/_ops.py")
# What PyTorch raises where it has no CUDA, and the recorder no stand-in.
_NEEDS_A_GPU = re.compile(
    r"dummy base class|not compiled with CUDA|not linked with support for cuda|NVIDIA driver|No CUDA GPUs"
    r"|requires CUDA|0 active drivers|No module named 'triton'"
    r"|no attribute '_(cuda|nccl|accelerator)_|arguments from the '(CPU|CUDA)' backend|cuda[.-]bindings"
    r"|libcuda\.so|CUDA_HOME|CUDAGuardImpl initialized with non-CUDA"
)
_SEED = 0x5EED
_REMEDY = "give the function that makes it a stand-in, with `--stand-ins`"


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
        allocator.finish()
        compiler.report_gaps()
        if launchers.is_out_of_sight():
            link.unsupported(
                "ranks that the script starts in this way; use torchrun's variables or `mp.spawn`"
            )
        link.send(("end", ending))
        launchers.finish()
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
            link.send()
        exit_at_once(status)

    os._exit = exit_after_sending


def _run(job: Job) -> Ending:
    name, sys.argv = job.command[0], list(job.command)
    sys.path.insert(0, os.getcwd() if job.is_module else os.path.dirname(os.path.realpath(name)))
    failures: list[BaseException] = []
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
            threading._shutdown()  # type: ignore[attr-defined]
            _keep_operators()
            atexit._run_exitfuncs()
            graphs.finish()
            # This flushes the files that the script has left open.
            del variables
            gc.collect()
    except torch._dynamo.exc.TorchDynamoException as error:
        return Ending("unsupported", None, f"tracing this on CPUs: {str(error).partition(os.linesep)[0]}")
    except BaseException as error:
        failures.append(error)
    return _failure(failures[0]) if failures else Ending("finished")


def _keep_operators() -> None:
    """Unregistering them at the exit would write to some 30 MB that the rank shares with others."""
    for finalizer, call in list(weakref.finalize._registry.items()):  # type: ignore[attr-defined]
        if getattr(call.func, "__name__", "") == "_del_library":
            finalizer.atexit = False


def _failure(error: BaseException) -> Ending:
    """The script is not blamed for what only a real GPU has."""
    text = str(error).partition("\n")[0]
    if isinstance(error, AttributeError):
        owners = (error.obj if isinstance(error.obj, type) else type(error.obj)).__mro__
        if ours := [owner for owner in owners if owner.__module__.startswith(f"{__package__}.")]:
            return Ending("unsupported", site.raised_at(error), f"`{ours[0].__name__}.{error.name}`")
    if re.search(r"\bMissing(Number|Float)\b", str(error)):
        return Ending(
            "unsupported", site.raised_at(error), contents.with_remedy("this use of missing contents")
        )
    if _NEEDS_A_GPU.search(text):
        return Ending(
            "unsupported", site.raised_at(error), f"this call, which needs a GPU: {text[:200]}; {_REMEDY}"
        )
    return Ending("failed", None, _traceback(error))


def _traceback(error: BaseException) -> str:
    """Without our own frames, unless the fault may be ours."""
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not frame.filename.endswith(_PLUMBING)]
    is_ours = [frame.filename.startswith(site.OURS) for frame in frames]
    is_deliberate = not frames or (frames[-1].line or "").startswith("raise ")
    kept = [
        frame
        for k, frame in enumerate(frames)
        if not is_ours[k]
        or (k == len(frames) - 1 and not is_deliberate and "func(" not in (frame.line or ""))
    ]
    report.stack = traceback.StackSummary.from_list(kept)
    return "".join(report.format()).rstrip()
