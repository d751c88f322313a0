"""Plants faults in jobs on real NCCL, on the software device, and diagnoses NCCL's own logs.

    planted.py run FOLDER --nccl-library PATH [--first SEED] [--count N]
    planted.py judge FOLDER...

`run` keeps each job's schedule, logs and planted rank. `judge` reads them whole, interleaved and
cut. It fails if another rank is named, or if fewer than 9 in 10 whole logs give the planted one.
A swap that leaves the schedule `safe` is harmless, and there nobody need be named.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

FAULTS = ["stall", "skip", "swap", "mismatch"]
Logs = dict[str, list[str]]


def step_of(dice: random.Random, comms: list[str], size: int) -> list[str]:
    """One step of a job: collectives that all differ, and in a third of the jobs messages."""
    kinds = ["all_reduce {}", "all_reduce {}", "all_gather {}", "reduce_scatter {}", "broadcast {} root=0"]
    on = comms + [dice.choice(comms) for _ in range(1 + (len(comms) == 1))]
    calls = [f"{dice.choice(kinds).format(comm)} count={4 * (k + 1)}" for k, comm in enumerate(on)]
    chain = (
        "if rank > 0 { recv world peer=(rank - 1) count=6 }\n"
        f"if rank < {size - 1} {{ send world peer=(rank + 1) count=6 }}"
    )
    ring = (
        f"group {{\nrecv world peer=((rank + {size - 1}) % {size}) count=6\n"
        f"send world peer=((rank + 1) % {size}) count=6\n}}"
    )
    calls += dice.choice([[], [], [], [], [chain], [ring]])
    dice.shuffle(calls)
    return [*calls, "all_reduce world count=1"]


def job(seed: int) -> tuple[str, str, int]:
    """A schedule, its fault and the rank that has it."""
    dice = random.Random(seed)
    size, is_mesh = dice.choice([(3, False), (4, False), (4, True), (4, True)])
    lines = [f"ranks {size}"]
    if is_mesh:
        lines += ["comm tp = split rank / 2", "comm dp = split rank % 2", "init tp", "init dp"]
    step = step_of(dice, ["tp", "dp"] if is_mesh else ["world"], size)
    fault, culprit, steps = FAULTS[seed % 4], dice.randrange(size), 4
    is_collective = ["peer=" not in call for call in step] + [False]
    places = [k for k in range(len(step)) if is_collective[k] or fault == "stall"]
    pairs = [k for k in places if is_collective[k + 1]]
    if fault == "swap" and not pairs:
        fault = "skip"
    at, odd = dice.choice(pairs if fault == "swap" else places), list(step)
    if fault == "stall":
        odd.insert(at, "host_barrier world")
    elif fault == "skip":
        del odd[at]
    elif fault == "swap":
        odd[at], odd[at + 1] = odd[at + 1], odd[at]
    else:
        odd[at] += "0"
    between, end = dice.choice([("\n", ""), ("\n", "\nsync"), ("\nsync\n", "\nsync")])
    lines += [f"for step in 0..{steps} {{", f"if rank == {culprit} && step == {dice.randrange(steps)} {{"]
    lines += [between.join(odd) + end, "} else {", between.join(step) + end, "}", "}"]
    return "\n".join(lines) + "\n", fault, culprit


def run(args: argparse.Namespace) -> int:
    for seed in range(args.first, args.first + args.count):
        folder = args.folder.resolve() / str(seed)
        if (folder / "planted.json").exists():
            continue
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        for stale in (folder / "logs").iterdir():
            stale.unlink()
        text, fault, culprit = job(seed)
        (folder / "job.sched").write_text(text)
        dice = random.Random(-seed)
        transport, mode = dice.choice(["socket", "shm", "p2p"]), dice.choice(["cold", "warm"])
        variables = {
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_SUBSYS": "INIT,COLL,DESTROY",
            "NCCL_DEBUG_FILE": f"{folder}/logs/nccl.%h.%p.log",
        }
        command = [args.collcheck, "diff", "job.sched", "--backend", "nccl-cpu", "--run-invalid"]
        command += ["--nccl-library", str(args.nccl_library.resolve()), "--transport", transport]
        command += ["--modes", mode, "--shrink-time", "0", "--show-worker-output"]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False
        )
        if not any((folder / "logs").iterdir()):
            sys.exit(f"seed {seed} left no log:\n{done.stdout}{done.stderr}")
        planted = {"fault": fault, "culprit": culprit, "transport": transport, "run": done.stdout}
        (folder / "planted.json").write_text(json.dumps(planted))
    return 0


def interleaved(logs: Logs, dice: random.Random) -> Logs:
    """As on a shared standard output."""
    turns = [name for name, lines in logs.items() for _ in lines]
    dice.shuffle(turns)
    rest = {name: iter(lines) for name, lines in logs.items()}
    return {"job.out": [next(rest[name]) for name in turns]}


def unflushed(logs: Logs, dice: random.Random) -> Logs:
    kept = {name: lines[: len(lines) - dice.randrange(5)] for name, lines in logs.items()}
    return interleaved(kept, dice)


def with_a_lost_line(logs: Logs, dice: random.Random) -> Logs:
    lines = interleaved(logs, dice)["job.out"]
    calls = [k for k, line in enumerate(lines) if ": opCount " in line]
    lost = dice.choice(calls) if calls else -1
    return {"job.out": [line for k, line in enumerate(lines) if k != lost]}


def excerpt(logs: Logs, dice: random.Random) -> Logs:
    lines = interleaved(logs, dice)["job.out"]
    start = dice.randrange(len(lines))
    return {"job.out": lines[start : start + 1 + dice.randrange(len(lines))]}


def last_lines(logs: Logs, dice: random.Random) -> Logs:
    length = 2 + dice.randrange(20)
    return {name: lines[-length:] for name, lines in logs.items()}


def cut_within_a_line(logs: Logs, dice: random.Random) -> Logs:
    name = dice.choice(list(logs))
    *lines, last = logs[name][: len(logs[name]) - dice.randrange(8)]
    return logs | {name: [*lines, last[: 1 + dice.randrange(max(1, len(last) - 1))]]}


def cut_at_a_line(logs: Logs, dice: random.Random) -> Logs:
    name = dice.choice(list(logs))
    return logs | {name: logs[name][: max(1, len(logs[name]) - 1 - dice.randrange(12))]}


def first_lines(logs: Logs, dice: random.Random) -> Logs:
    length = max(1, min(map(len, logs.values())) - dice.randrange(6))
    return {name: lines[:length] for name, lines in logs.items()}


def with_a_lost_file(logs: Logs, dice: random.Random) -> Logs:
    lost = dice.choice(list(logs))
    return {name: lines for name, lines in logs.items() if name != lost}


FORMS: dict[str, Callable[[Logs, random.Random], Logs]] = {
    "whole": lambda logs, _: logs,
    "interleaved": interleaved,
    "unflushed": unflushed,
    "a lost line": with_a_lost_line,
    "an excerpt": excerpt,
    "last lines": last_lines,
    "cut within a line": cut_within_a_line,
    "cut at a line's end": cut_at_a_line,
    "first lines": first_lines,
    "a lost file": with_a_lost_file,
}


def diagnose(collcheck: str, logs: Logs) -> tuple[list[int], list[int]]:
    """The culprits and the suspects."""
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in logs.items():
            Path(folder, name).write_text("".join(lines))
        command = [collcheck, "diagnose", folder, "--format", "json"]
        done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode not in range(4):
        sys.exit(done.stderr.decode())
    found = json.loads(done.stdout)
    return found.get("culprits", []), found.get("suspects", [])


def judge(args: argparse.Namespace) -> int:
    tally = {form: Counter[str]() for form in FORMS}
    for path in sorted(path for folder in args.folders for path in folder.glob("*/planted.json")):
        planted = json.loads(path.read_text())
        is_harmless = "`safe`" in planted["run"]
        files = sorted((path.parent / "logs").iterdir())
        logs = {file.name: file.read_text().splitlines(keepends=True) for file in files}
        for form, make in FORMS.items():
            culprits, suspects = diagnose(args.collcheck, make(logs, random.Random(path.parent.name)))
            if is_harmless:
                outcome = "harmless" if culprits in ([], [planted["culprit"]]) else "innocent"
            elif culprits:
                outcome = "named" if culprits == [planted["culprit"]] else "innocent"
            else:
                outcome = "suspected" if planted["culprit"] in suspects else "neither"
            tally[form][outcome] += 1
            if outcome == "innocent" or (form == "whole" and outcome in ("suspected", "neither")):
                print(
                    f"{path.parent}, {form}: {planted['fault']} on {planted['culprit']}", culprits, suspects
                )
    for form, counts in tally.items():
        outcomes = ("named", "suspected", "neither", "innocent", "harmless")
        print(f"{form}:", ", ".join(f"{counts[outcome]} {outcome}" for outcome in outcomes))
    is_sound = not any(counts["innocent"] for counts in tally.values())
    faulty = tally["whole"].total() - tally["whole"]["harmless"]
    return 0 if is_sound and 10 * tally["whole"]["named"] >= 9 * faulty > 0 else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--collcheck", default="collcheck", help="the command, or its absolute path")
    commands = parser.add_subparsers(required=True)
    runs = commands.add_parser("run")
    runs.add_argument("folder", type=Path)
    runs.add_argument("--nccl-library", type=Path, required=True)
    runs.add_argument("--first", type=int, default=0)
    runs.add_argument("--count", type=int, default=250)
    runs.set_defaults(act=run)
    judges = commands.add_parser("judge")
    judges.add_argument("folders", type=Path, nargs="+")
    judges.set_defaults(act=judge)
    args = parser.parse_args()
    status: int = args.act(args)
    return status


if __name__ == "__main__":
    sys.exit(main())
