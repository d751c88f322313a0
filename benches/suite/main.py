"""Picks the benchmarks, and prints their table."""

import argparse
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from . import device, rates, scale, smpi, unlike
from .build import Build
from .measure import ROOT, TIME, Failed, Row, Skipped

BENCHMARKS: dict[str, Callable[[Build], Iterator[Row]]] = {
    "train": scale.train,
    "train-large": scale.train_large,
    "smpi": smpi.smpi,
    "all-to-all": scale.all_to_all,
    "uneven": unlike.uneven,
    "experts": unlike.experts,
    "long-run": unlike.long_run,
    "communicators": unlike.communicators,
    "searches": unlike.searches,
    "reduce": rates.reduce,
    "small": rates.small,
    "device": device.campaign,
    "device-sum": device.all_reduce,
    "device-hang": device.hang,
}
# These print tables of their own, and end with 2 if they lack something.
SCRIPTS = {
    path.stem: path
    for path in sorted((ROOT / "benches").iterdir())
    if path.is_file() and path.name != "run" and path.suffix in ("", ".py")
}


def line(row: Row) -> str:
    outcome = {True: "met", False: "**missed**", None: ""}[row.met]
    usage = [f"{row.run.wall_s:.2f} s", f"{row.run.cpu_s:.2f} s", f"{row.run.peak_mib:,.0f} MiB"]
    old = row.run.baseline
    usage.append(f"{old.wall_s:.2f} s, {old.cpu_s:.2f} s, {old.peak_mib:,.0f} MiB" if old else "")
    return "| " + " | ".join([row.work, *usage, row.figure, row.target, outcome]) + " |"


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    model = next((text.split(":")[1].strip() for text in lines if text.startswith("model name")), None)
    return (
        f"{model or platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start"
    )


def arguments() -> argparse.Namespace:
    summaries = {name: function.__doc__ for name, function in BENCHMARKS.items()}
    summaries |= {name: f"benches/{path.name}" for name, path in SCRIPTS.items()}
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Exit status: 0 all targets met; 1 one missed, or a wrong answer; 3 something skipped.",
        epilog="benchmarks:\n" + "\n".join(f"  {name:14} {text}" for name, text in summaries.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run [default: all]")
    parser.add_argument(
        "--repeats", type=int, default=3, help="runs of a command; the median counts [default: 3]"
    )
    parser.add_argument(
        "--collcheck", type=os.path.abspath, metavar="PATH", help="[default: a release build]"
    )
    parser.add_argument(
        "--baseline",
        type=os.path.abspath,
        metavar="PATH",
        help="another collcheck, which gets each `check` too, within 4 GiB and 60 s of CPU",
    )
    args = parser.parse_args()
    args.names = args.names or list(summaries)
    if unknown := [name for name in args.names if name not in summaries]:
        parser.error(f"there is no benchmark `{unknown[0]}`; there are {', '.join(summaries)}")
    if args.repeats < 1:
        parser.error("`--repeats` must be at least 1")
    if not os.access(TIME, os.X_OK):
        parser.error(f"GNU time is missing from {TIME}; Debian has it in the package `time`")
    return args


def main() -> int:
    args = arguments()
    build = Build(args.repeats, args.collcheck, args.baseline)
    missed, remarks = False, []
    print(machine() + "\n")
    print("| Work | Wall | CPU | Peak memory | Baseline | Figure | Target | |")
    print("|---|--:|--:|--:|--:|---|---|---|", flush=True)
    for name in sorted(args.names, key=lambda name: name in SCRIPTS):
        try:
            if name in BENCHMARKS:
                for row in BENCHMARKS[name](build):
                    print(line(row), flush=True)
                    missed |= row.met is False
                continue
            is_python = SCRIPTS[name].suffix == ".py"
            command = [sys.executable if is_python else "bash", str(SCRIPTS[name])]
            command += ["--collcheck", build.collcheck] if is_python else [build.collcheck]
            print(f"\nbenches/{SCRIPTS[name].name}:\n", flush=True)
            status = subprocess.run(command, check=False).returncode
            if status:
                raise (Skipped if status == 2 else Failed)(f"it ended with status {status}")
        except (Skipped, Failed) as trouble:
            missed |= isinstance(trouble, Failed)
            remarks.append(f"{type(trouble).__name__.lower()} `{name}`: {trouble}")
    print("".join(f"\n{remark}" for remark in remarks))
    return 1 if missed else 3 if remarks else 0
