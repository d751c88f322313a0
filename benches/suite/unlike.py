"""Jobs whose ranks differ."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from .build import Build
from .measure import Failed, Row, measure

UNEVEN = "benches/uneven.sched"
EXPERTS = "benches/experts.sched"
LONG_RUN = "benches/long-run.sched"


def uneven(build: Build) -> Iterator[Row]:
    """Counts of each tensor group's own, and of each pair's own."""
    yield Row("16,384 ranks in 2,048 unlike groups, 16.4 million calls", build.check(UNEVEN))
    run = build.check(UNEVEN, "--ranks=4096", experts=1)
    yield Row("one `all_to_all_v` among 4,096 ranks", run, "", "1 GiB", run.peak_mib <= 1024)


def experts(build: Build) -> Iterator[Row]:
    """A mixture of experts on 4,096 ranks, with 58 layers; and with a fault on one rank."""
    one, two, ten = (build.check(EXPERTS, steps=steps) for steps in (1, 2, 10))
    if one.baseline:
        ratio = 2 * one.baseline.wall_s / two.wall_s
        figure = f"2 steps at {ratio:.1f} times the baseline's rate"
        yield Row("experts, 1 step", one, figure, "5 times", ratio >= 5)
    yield Row("experts, 2 steps", two, "", "1 GiB", two.peak_mib <= 1024)
    ratio = ten.wall_s / two.wall_s
    met = ratio <= 6 and ten.peak_mib <= 1024
    yield Row("experts, 10 steps", ten, f"{ratio:.1f} times 2 steps", "6 times, 1 GiB", met)
    for fault, what in [("skipper", "skips a call"), ("miscounter", "miscounts")]:
        run = build.check(EXPERTS, status=1, steps=2, **{fault: 3001})
        if "rank 3001" not in run.output:
            raise Failed(f"the rank that {what} is not named:\n{run.output}")
        yield Row(f"experts, 2 steps, and rank 3001 {what}", run)


def long_run(build: Build) -> Iterator[Row]:
    """A million steps with equal counts, and with counts that vary; and shrinking a tenth of that."""
    equal, varied = (build.check(LONG_RUN, vary=vary) for vary in (0, 1))
    yield Row("56 million calls, equal counts", equal)
    ratio = varied.peak_mib / equal.peak_mib
    yield Row(
        "the same with counts that vary", varied, f"{ratio:.2f} times the memory", "2 times", ratio <= 2
    )
    run = build.run(["shrink", LONG_RUN, "--set=steps=100000", "--set=bad=70000"])
    yield Row("`shrink` of 5.6 million calls", run, run.output.splitlines()[0][2:], "45 s", run.wall_s <= 45)


def gpipe(stages: int, microbatches: int) -> str:
    """In the CSV form of PyTorch's pipeline schedules."""
    rows = []
    for stage in range(stages):
        has_before, has_after = stage > 0, stage < stages - 1
        forward = ["RECV_F"] * has_before + ["F"] + ["SEND_F"] * has_after
        backward = ["RECV_B"] * has_after + ["B"] + ["SEND_B"] * has_before
        passes = (forward, backward)
        rows.append(
            ",".join(f"{stage}{it}{k}" for each in passes for k in range(microbatches) for it in each)
        )
    return "\n".join(rows)


def searches(build: Build) -> Iterator[Row]:
    """`--slots 1` on GPipe, `--crash` in a long job that recovers, and `equiv` of 16.8 million broadcasts."""
    with TemporaryDirectory() as folder:
        table, file = Path(folder, "gpipe.csv"), Path(folder, "gpipe.sched")
        table.write_text(gpipe(16, 64))
        measure([build.collcheck, "import", str(table), "--lazy-init", "-o", str(file)])
        yield Row(
            "`--slots 1` on GPipe, 16 ranks, 64 microbatches", build.check(str(file), "--slots=1"), "`safe`"
        )
    run = build.check("benches/recovery.sched", "--crash=3", status=3)
    yield Row("`--crash` at 640 ranks and 200 steps", run, "`inconclusive`", "45 s", run.wall_s <= 45)
    pair = [f"examples/patterns/uneven-all-gather{end}.sched" for end in ("-plain", "")]
    run = build.run(["equiv", *pair, "--ranks=4096"])
    yield Row("`equiv` of `uneven-all-gather`, 4,096 ranks", run, "equivalent", "45 s", run.wall_s <= 45)


def many_communicators(count: int) -> str:
    lines = ["ranks 512"]
    lines += [f"comm c{k} = split (rank + {k}) % ranks / {2 + k % 7}" for k in range(count)]
    lines += [f"init c{k}" for k in range(count)]
    lines += ["for step in 0..3 {", *(f"all_reduce c{k} count=8" for k in range(count)), "}"]
    return "\n".join(lines)


def communicators(build: Build) -> Iterator[Row]:
    """100 and 1,000 communicators on each of 512 ranks."""
    runs = []
    with TemporaryDirectory() as folder:
        for count in (100, 1000):
            file = Path(folder, "many.sched")
            file.write_text(many_communicators(count))
            runs.append(build.check(str(file)))
    yield Row("100 communicators a rank", runs[0])
    ratio = runs[1].wall_s / runs[0].wall_s
    yield Row("1,000 communicators a rank", runs[1], f"{ratio:.1f} times", "13 times", ratio <= 13)
