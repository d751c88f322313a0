"""Times `collcheck diagnose` beside PyTorch's analyzer, on the same dumps in the same run.

    cargo build --release && python benches/diagnose.py

The job is tensor parallel (8) by data parallel, with full rings and 24 frames an entry. One rank
stalls before a tensor-parallel call, and all other hosts run ahead to the end of the step.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

PREFIX = "comm_lib_trace_rank_"
TORCH = "/venv/lib/python3.12/site-packages/torch/"
CULPRIT, STALL = 11, 20
STEP = [("tp", "_all_gather_base"), ("tp", "_reduce_scatter_base")] * 24 + [
    ("dp", "_reduce_scatter_base"),
    ("dp", "_all_gather_base"),
    ("world", "all_reduce"),
]


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float
    status: int
    output: str


def write_dump(folder: Path, ranks: int, ring: int, rank: int) -> None:
    node = rank // 8
    groups = {
        "world": (0, "0", "default_pg", range(ranks)),
        "dp": (1, str(1 + rank % 8), "dp", range(rank % 8, ranks, 8)),
        "tp": (2, str(9 + node), "tp", range(8 * node, 8 * node + 8)),
    }
    inner = [{"name": "call", "filename": TORCH + "nn/modules/module.py", "line": n} for n in range(23)]
    own = [{"name": "step", "filename": "/job/train.py", "line": 100 + n} for n in range(len(STEP))]
    start = (ring // len(STEP) + 2) * len(STEP)
    issued = start + (STALL if rank == CULPRIT else len(STEP))
    finished = start + (STALL if node == CULPRIT // 8 else len(STEP) - 3)
    enqueued, completed, entries = dict.fromkeys(groups, 0), dict.fromkeys(groups, -1), []
    for at in range(issued):
        group, op = STEP[at % len(STEP)]
        local_id, name, desc, members = groups[group]
        enqueued[group] += 1
        if at < finished:
            completed[group] = enqueued[group]
        whole = 4096 * len(members)
        sizes = {"_all_gather_base": (4096, whole), "_reduce_scatter_base": (whole, 4096)}.get(op, (1, 1))
        created = 1_700_000_000_000_000_000 + at * 1_000_000
        entries.append(
            {
                "frames": [*inner[:2], own[at % len(STEP)], *inner[2:]],
                "record_id": at,
                "pg_id": local_id,
                "process_group": (name, desc),
                "thread_name": "python",
                "thread_id": "1",
                "collective_seq_id": enqueued[group],
                "p2p_seq_id": 0,
                "op_id": enqueued[group],
                "profiling_name": sys.intern("nccl:" + op),
                "time_created_ns": created,
                "input_sizes": [[sizes[0]]],
                "input_dtypes": ["BFloat16"],
                "output_sizes": [[sizes[1]]],
                "output_dtypes": ["BFloat16"],
                "state": "completed" if at < finished else "scheduled",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": created + 500_000 if at < finished else None,
                "retired": at < finished,
                "timeout_ms": 600_000,
                "is_p2p": False,
            }
        )
    dump = {
        "version": "2.10",
        "comm_lib_version": "2.28.9",
        "pg_config": {n: {"name": n, "desc": d, "ranks": str(list(m))} for _, n, d, m in groups.values()},
        "pg_status": {
            str(groups[group][0]): {
                "last_enqueued_collective": enqueued[group],
                "last_started_collective": -1,
                "last_completed_collective": completed[group],
            }
            for group in groups
        },
        "entries": entries[-ring:],
    }
    (folder / f"{PREFIX}{rank}").write_bytes(pickle.dumps(dump, 2))


def measure(command: list[str]) -> Usage:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(child.pid, 0)
        wall_s, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read().decode(errors="replace")
    return Usage(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, child.returncode, text)


def compare(folder: Path, collcheck: str, python: str | None) -> list[int]:
    """Prints one row for each tool, and gives collcheck's culprits."""
    runs = [measure([collcheck, "diagnose", str(folder), "--format", "json"]) for _ in range(3)]
    ours = sorted(runs)[1]
    found = json.loads(ours.output)
    row = "{:>6} {:<10} {:>8.2f} {:>8.2f} {:>9.0f}  {}".format
    print(row(found["ranks"], "collcheck", *ours[:3], f"culprits {found['culprits']}"), flush=True)
    if python:
        module = "torch.distributed.flight_recorder.fr_trace"
        peer = measure([python, "-m", module, str(folder), "--prefix", PREFIX])
        if peer.status != 0:
            sys.exit(f"fr_trace failed:\n{peer.output[-2000:]}")
        wall, cpu, memory = (theirs / own for theirs, own in zip(peer[:3], ours[:3], strict=True))
        ratios = f"{wall:.0f}x the wall time, {cpu:.0f}x the CPU time, {memory:.0f}x the memory"
        print(row(found["ranks"], "fr_trace", *peer[:3], ratios), flush=True)
    return list(found["culprits"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--collcheck", default="target/release/collcheck")
    parser.add_argument("--python", default=os.environ.get("COLLCHECK_PYTHON", sys.executable))
    parser.add_argument("--ranks", type=int, nargs="*", default=[256, 512, 1024, 2048, 4096])
    parser.add_argument("--peer-up-to", type=int, default=512, help="the most ranks to give fr_trace")
    parser.add_argument("--entries", type=int, default=2000)
    parser.add_argument("--dumps", type=Path, nargs="+", help="time these folders instead")
    args = parser.parse_args()
    print(f"{'ranks':>6} {'tool':<10} {'wall s':>8} {'CPU s':>8} {'peak MiB':>9}", flush=True)
    for folder in args.dumps or []:
        is_small = len(list(folder.iterdir())) <= args.peer_up_to
        compare(folder, args.collcheck, args.python if is_small else None)
    for ranks in [] if args.dumps else args.ranks:
        with tempfile.TemporaryDirectory() as name:
            with ProcessPoolExecutor() as pool:
                list(pool.map(partial(write_dump, Path(name), ranks, args.entries), range(ranks)))
            culprits = compare(Path(name), args.collcheck, args.python if ranks <= args.peer_up_to else None)
            if culprits != [CULPRIT]:
                sys.exit(f"the culprit is rank {CULPRIT}")


if __name__ == "__main__":
    main()
