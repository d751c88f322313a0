"""Real NCCL on the software device."""

import json
import os
import shlex
from collections.abc import Iterator

from .build import Build
from .measure import Failed, Row, Run, median

NCCL = "--nccl-version=2.32.7"
CAMPAIGN = ["--count=20", "--modes=cold,warm", "--max-count=70000"]
LARGE_BYTES = 64 << 20
REPEATS = 20
HANGS = 10


def _diff(build: Build, *flags: str) -> Run:
    command = [
        build.collcheck,
        "diff",
        "--backend=nccl-cpu",
        NCCL,
        "--format=json",
        "--shrink-time=0",
        *flags,
    ]
    return median(build.repeats, command)


def campaign(build: Build) -> Iterator[Row]:
    """20 random schedules on the software device, beside the command in COLLCHECK_DEVICE_BASELINE"""
    # The download is not timed.
    median(1, [build.collcheck, "doctor", "--backend=nccl-cpu", NCCL])
    ours = _diff(build, *CAMPAIGN, "--transport=socket")
    yield Row(
        "20 random schedules on the software device", ours, f"{20 * 60 / ours.wall_s:.0f} schedules a minute"
    )
    if baseline := os.environ.get("COLLCHECK_DEVICE_BASELINE"):
        theirs = median(build.repeats, [*shlex.split(baseline), "--format=json", *CAMPAIGN])
        if json.loads(theirs.output)["agreed"] != json.loads(ours.output)["agreed"]:
            raise Failed("the baseline did not agree on as many schedules")
        ratio = theirs.wall_s / ours.wall_s
        yield Row("the same on the baseline", theirs, f"{ratio:.1f} times as long", "5 times", ratio >= 5)


def all_reduce(build: Build) -> Iterator[Row]:
    """all-reduces of 64 MiB between two ranks on the software device, beside one"""
    for transport in ("socket", "shm", "p2p"):
        flags = ["benches/device-all-reduce.sched", "--modes=warm", f"--transport={transport}"]
        once, often = (_diff(build, *flags, f"--set=repeats={count}") for count in (1, 1 + REPEATS))
        rate = REPEATS * LARGE_BYTES / (often.wall_s - once.wall_s)
        yield Row(
            f"{1 + REPEATS} all-reduces of 64 MiB over {transport}", often, f"{rate / 1e6:.0f} MB a second"
        )


def hang(build: Build) -> Iterator[Row]:
    """how long the software device takes to know a hang, beside the same run with a crash in its place"""
    for count in (8, 20000):
        flags = [
            *["benches/device-hang.sched"] * HANGS,
            "--modes=warm",
            "--transport=shm",
            f"--set=count={count}",
        ]
        crashed, hung = (_diff(build, *flags, f"--set=hangs={hangs}") for hangs in (0, 1))
        each_ms = 1000 * (hung.wall_s - crashed.wall_s) / HANGS
        yield Row(
            f"{HANGS} hangs of 4 ranks in all-reduces of {count:,}", hung, f"{each_ms:.0f} ms to know each"
        )
