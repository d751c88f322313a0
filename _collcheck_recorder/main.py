"""The recorder's entry points: `main` for the command, and `rank_main` for a starter of ranks."""

import contextlib
import gc
import os
import re
import socket
import sys
import traceback
from typing import NoReturn

from . import reaper, starters
from .job import Job

OLDEST_TORCH = (2, 8)
NEWEST_TORCH = (2, 16)

_INSTALL = (
    "install PyTorch (`pip install torch`, or `pytorch-cpu` from conda-forge), "
    "and name its Python with `--python` unless that is the `python3` on PATH"
)


def main() -> NoReturn:
    job = Job.read()
    reaper.stand_guard(job.folder)
    try:
        os.environ.update(_variables(job))
        # They import PyTorch while we do.
        links, unforked = starters.start(job)
        if refusal := _refusal(job):
            job.answer(unavailable={"reason": refusal[0], "remedy": refusal[1]})
        else:
            if unforked:
                _fork_ranks(job, unforked, links)
            _record(job, links)
    except BaseException:
        traceback.print_exc()
    sys.stderr.flush()
    os._exit(0)


def rank_main() -> NoReturn:
    job = Job.read()
    reaper.note_processes(job.folder)
    if _refusal(job):
        os._exit(0)
    from .rank import script

    script.preload()
    script.run(job, starters.handed_links())


def _fork_ranks(job: Job, theirs: dict[int, socket.socket], ours: list[socket.socket]) -> None:
    from .rank import script

    script.preload()
    is_rank = starters.fork_orphan()
    for link in ours if is_rank else theirs.values():
        link.close()
    if is_rank:
        script.run(job, theirs)


def _refusal(job: Job) -> tuple[str, str] | None:
    """Why this Python will not do, and the remedy."""
    # An import makes few cycles, and a fifth of its time would go to looking for them.
    gc.disable()
    try:
        import torch
    except Exception as error:
        return f"{sys.executable} cannot import PyTorch: {error}", _INSTALL
    version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if not (job.any_torch or OLDEST_TORCH <= version <= NEWEST_TORCH):
        supported = "{}.{} to {}.{}".format(*OLDEST_TORCH, *NEWEST_TORCH)
        return (
            f"{sys.executable} has PyTorch {torch.__version__}, and `record` supports {supported}",
            "name another Python with `--python`, or try this one regardless with `--any-torch`",
        )
    if not torch.distributed.is_available():
        return f"the PyTorch of {sys.executable} was built without torch.distributed", _INSTALL
    return None


def _record(job: Job, links: list[socket.socket]) -> None:
    import torch

    from . import lower
    from .coordinator import Coordinator

    gc.enable()
    coordinator = Coordinator(job)
    for rank, link in enumerate(links):
        if (pid := starters.await_pid(link)) is None:
            reason = f"the Python of rank {rank} ended while it imported PyTorch"
            remedy = "if memory ran out, try fewer ranks, or set PYTHONHASHSEED so that all share one import"
            return job.answer(unavailable={"reason": reason, "remedy": remedy})
        coordinator.add(pid, link)
    (job.folder / "started").touch()
    lower.write(*coordinator.serve(), job.folder)
    job.answer(recorded={"torch": str(torch.__version__)})


def _variables(job: Job) -> dict[str, str]:
    """For every process of the recording."""
    port = 29500
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return {
        # A real GPU must stay out of it, and a process with a pool of threads cannot safely fork.
        **dict.fromkeys(["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"], ""),
        **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
        "TORCHDYNAMO_DISABLE": "1",
        # Triton reads it on import, which PyTorch may do.
        "TRITON_INTERPRET": "1",
        # PyTorch makes this folder on import, and it goes with ours.
        "TORCHINDUCTOR_CACHE_DIR": str(job.folder / "inductor"),
        # What torchrun sets alike for all ranks.
        **dict.fromkeys(["WORLD_SIZE", "ROLE_WORLD_SIZE"], str(job.ranks)),
        "LOCAL_WORLD_SIZE": str(job.ranks_per_node),
        "GROUP_WORLD_SIZE": str(job.nodes),
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "TORCHELASTIC_RUN_ID": "collcheck",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
    }
