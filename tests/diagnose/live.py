"""Writes real dumps of small Gloo jobs, and real pipeline schedules, under the given folder."""

import contextlib
import datetime
import multiprocessing
import os
import pickle
import sys
import threading
import time
from multiprocessing.synchronize import Barrier
from pathlib import Path
from types import SimpleNamespace
from typing import Any

os.environ["TORCH_FR_BUFFER_SIZE"] = "7"

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

RANKS = 6
# The ranks that stop, and the step before which they do.
CASES = {
    "wrapped": ((), 8),
    "two_stalls": ((1, 4), 5),
    # Rank 1 only waits for a message of rank 4's, which leaves the dumps of `two_stalls`.
    "message": ((1, 4), 5),
    "first_step": ((3,), 0),
    "timed_out": ((2,), 5),
    "killed": ((5,), 5),
}


def step(case: str, rank: int, groups: list[Any]) -> None:
    if case == "message" and rank == 4:
        dist.send(torch.ones(1), 1)
    if case == "message" and rank == 1:
        dist.recv(torch.ones(1), 4)
    with contextlib.suppress(RuntimeError):
        dist.all_reduce(torch.ones(8), group=groups[0])
        dist.all_reduce(torch.ones(64), group=groups[1])


def entries() -> list[Any]:
    return list(pickle.loads(c10d._dump_fr_trace())["entries"])


def come_to_rest(case: str, rank: int, groups: list[Any]) -> None:
    """Starts the step that some ranks never make, and waits until the recorder shows where it ends."""
    stopped, _ = CASES[case]
    # One call if it waits in its pair, and else two.
    calls = 0 if not stopped or rank in stopped else 1 if rank ^ 1 in stopped else 2
    fails = calls > 0 and (case == "timed_out" or (case == "killed" and rank in (1, 3, 4)))
    if fails:
        groups[calls - 1].set_timeout(datetime.timedelta(seconds=0.5))
    end = entries()[-1]["record_id"] + calls
    if calls or (case, rank) == ("message", 1):
        threading.Thread(target=step, args=(case, rank, groups), daemon=True).start()
    while True:
        now = entries()
        through = now[:-1] if calls and not fails else now
        if now[-1]["record_id"] == end and all(entry["retired"] for entry in through):
            return
        time.sleep(0.05)


def save(folder: Path, rank: int) -> None:
    data = c10d._dump_fr_trace()
    forms = {"pickle": data, "json": c10d._dump_fr_trace_json()}
    forms |= {f"protocol{n}": pickle.dumps(pickle.loads(data), n) for n in range(2, 6)}
    for form, content in forms.items():
        (folder / form).mkdir(parents=True, exist_ok=True)
        (folder / form / f"trace_{rank}").write_bytes(content)


def run(folder: Path, case: str, rank: int, everyone: Barrier, survivors: Barrier) -> None:
    dist.init_process_group("gloo", f"file://{folder}/{case}.store", rank=rank, world_size=RANKS)
    tp, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3], [4, 5]], group_desc="tp")
    dp, _ = dist.new_subgroups_by_enumeration([[0, 2, 4], [1, 3, 5]], group_desc="dp")
    dist.barrier()
    for _ in range(CASES[case][1]):
        step(case, rank, [tp, dp])
    everyone.wait()
    if (case, rank) == ("killed", 5):
        os._exit(0)
    come_to_rest(case, rank, [tp, dp])
    save(folder / case, rank)
    survivors.wait()
    os._exit(0)


def pipelines(folder: Path) -> None:
    from torch.distributed.pipelining import schedules

    for name in ("Interleaved1F1B", "ZBVZeroBubble"):
        for suffix in ("", "-deferred"):
            indices = (0, 7) if name == "ZBVZeroBubble" else (0, 4)
            stages = [
                SimpleNamespace(stage_index=k, num_stages=8, group_size=4, group_rank=0, submod=None)
                for k in indices
            ]
            schedule = getattr(schedules, "Schedule" + name)(stages, 8, defer_pp_recv=bool(suffix))
            schedule._dump_csv(str(folder / f"{name}{suffix}.csv"), format="compute_comms")


def main() -> None:
    folder, context = Path(sys.argv[1]).resolve(), multiprocessing.get_context("fork")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    for case in CASES:
        barriers = [context.Barrier(count, timeout=120) for count in (RANKS, RANKS - (case == "killed"))]
        ranks = [
            context.Process(target=run, args=(folder, case, rank, *barriers), daemon=True)
            for rank in range(RANKS)
        ]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(180)
            # LLVM's OpenMP leaves it behind after `os._exit`.
            Path(f"/dev/shm/__KMP_REGISTERED_LIB_{rank.pid}_{os.getuid()}").unlink(missing_ok=True)
            if rank.exitcode != 0:
                sys.exit(f"{case}: a rank ended with {rank.exitcode}")
    pipelines(folder)


if __name__ == "__main__":
    main()
