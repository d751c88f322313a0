"""Writes real dumps of small Gloo jobs, and real pipeline schedules, under the given folder."""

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
    "wrapped": ((), 0),
    "two_stalls": ((1, 4), 5),
    # Rank 1 waits for a message of rank 4's, which leaves the dumps of `two_stalls`.
    "message": ((4,), 5),
    "first_step": ((3,), 0),
    "timed_out": ((2,), 5),
    "killed": ((5,), 5),
}


def train(case: str, rank: int, groups: list[Any], stop: threading.Event) -> None:
    culprits, last = CASES[case]
    for step in range(8):
        if rank in culprits and step == last:
            if case == "killed":
                os._exit(0)
            break
        if case == "message" and rank == 4:
            dist.send(torch.ones(1), 1)
        if case == "message" and rank == 1:
            dist.recv(torch.ones(1), 4)
        try:
            dist.all_reduce(torch.ones(8), group=groups[0])
            dist.all_reduce(torch.ones(64), group=groups[1])
        except RuntimeError:
            break
    stop.set()


def save(folder: Path, rank: int) -> None:
    data = c10d._dump_fr_trace()
    forms = {"pickle": data, "json": c10d._dump_fr_trace_json()}
    forms |= {f"protocol{n}": pickle.dumps(pickle.loads(data), n) for n in range(2, 6)}
    for form, content in forms.items():
        (folder / form).mkdir(parents=True, exist_ok=True)
        (folder / form / f"trace_{rank}").write_bytes(content)


def run(folder: Path, case: str, rank: int, together: Barrier) -> None:
    dist.init_process_group("gloo", f"file://{folder}/{case}.store", rank=rank, world_size=RANKS)
    tp, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3], [4, 5]], group_desc="tp")
    dp, _ = dist.new_subgroups_by_enumeration([[0, 2, 4], [1, 3, 5]], group_desc="dp")
    if case == "timed_out":
        for group in (tp, dp):
            group.set_timeout(datetime.timedelta(seconds=3))
    dist.barrier()
    stop = threading.Event()
    threading.Thread(target=train, args=(case, rank, [tp, dp], stop), daemon=True).start()
    # A rank has come to rest once its recorder has stayed the same for a while.
    before = None
    while before != (before := c10d._dump_fr_trace_json()):
        time.sleep(1.5)
    if case in ("wrapped", "timed_out"):
        stop.wait()
    together.wait()
    time.sleep(0.5)
    save(folder / case, rank)
    together.wait()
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
        together = context.Barrier(RANKS - (case == "killed"), timeout=120)
        ranks = [
            context.Process(target=run, args=(folder, case, rank, together), daemon=True)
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
