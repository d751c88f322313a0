"""The figures that benches/rates.rs times from inside."""

import json
from collections.abc import Iterator
from itertools import product

from .build import Build
from .measure import Row, measure


def reduce(build: Build) -> Iterator[Row]:
    """`run`: an all-reduce of 8 ranks by 64 MiB, beside a plain copy."""
    forms = [("x", "in place"), ("y", "out of place")]
    for (dtype, most), (output, form) in product([("f32", 2), ("bf16", 4)], forms):
        run = measure([build.rates, dtype, output])
        figures = json.loads(run.output)
        one, copy = figures["all_reduce_s"], figures["copy_s"]
        figure = f"{one * 1000:.0f} ms, {one / copy:.1f} times a copy's {copy * 1000:.0f} ms"
        work = f"`run`: all-reduce of 8 by 64 MiB, {dtype}, {form}"
        yield Row(work, run, figure, f"at most {most} times", one <= most * copy)


def small(build: Build) -> Iterator[Row]:
    """Generating and checking small random schedules, on one core and on all."""
    for mix, flags in [("default", "gen"), ("least", "gen --ranks 2 --size 2")]:
        run = measure([build.rates, mix])
        figures = json.loads(run.output)
        count = figures["schedules"]
        verdicts, reports = (count / figures[f"{way}_s"] for way in ("verdicts", "reports"))
        work = f"make and check schedules of `{flags}`, {figures['lines'] / count:.0f} lines each"
        figure = f"{verdicts:,.0f} verdicts a second; {reports:,.0f} whole reports, through text"
        yield Row(work, run, figure, "10,000 verdicts", verdicts >= 10_000)
    run = build.run(["gen", f"--count={count}", *figures["plain_flags"]])
    rate = count / run.wall_s
    yield Row("`gen --count`, on all cores", run, f"{rate:,.0f} a second", "10,000", rate >= 10_000)
