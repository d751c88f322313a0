"""`check` on large worlds."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from .build import Build
from .measure import Failed, Row

TRAIN = "tests/cases/train-3d.sched"
SIZES = {"replicas": 128, "stages": 16, "shards": 8, "layers": 8, "micro": 16}


def train(build: Build) -> Iterator[Row]:
    """A training step of 16,384 ranks; how it grows; and with a rank that skips a call."""
    full = build.check(TRAIN, status=0, **SIZES)
    met = full.peak_mib <= 512 and full.wall_s <= 4.5
    yield Row("train-3d, 16,384 ranks", full, "", "about 4 s, at most 512 MiB", met)

    # Each is a tenth of the same with 130 replicas, or with 20 microbatches.
    for what, name, large in [("ranks", "replicas", 130), ("calls", "micro", 20)]:
        less, more = (build.check(TRAIN, status=0, **SIZES | {name: size}) for size in (large // 10, large))
        ratio = more.wall_s / less.wall_s
        figure = f"{ratio:.1f} times the {less.wall_s:.2f} s of {name}={large // 10}"
        yield Row(f"ten times the {what}: {name}={large}", more, figure, "at most 13 times", ratio <= 13)

    skip = build.check(TRAIN, status=1, skipper=9001, **SIZES)
    if "rank 9001 skips reduce_scatter" not in skip.output:
        raise Failed(f"the skipped call is not named:\n{skip.output}")
    ratio, lines = skip.wall_s / full.wall_s, len(skip.output.splitlines())
    figure, target = f"{ratio:.1f} times, {lines} lines", "at most 3 times, under 60 lines"
    yield Row("16,384 ranks, and rank 9001 skips a call", skip, figure, target, ratio <= 3 and lines < 60)

    with TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        drawn = build.check(TRAIN, f"--html={page}", status=1, skipper=9001, **SIZES)
        size = page.stat().st_size
        yield Row("the same with `--html`", drawn, f"{size / 1000:.0f} kB", "under 2 MB", size < 2_000_000)


def train_large(build: Build) -> Iterator[Row]:
    """The same training step with 131,072 ranks."""
    run = build.check(TRAIN, status=0, **SIZES | {"replicas": 1024})
    yield Row("train-3d, 131,072 ranks", run, "", "finishes in 4 GiB", run.peak_mib <= 4096)


def all_to_all(build: Build) -> Iterator[Row]:
    """`all_to_all` beside `all_reduce`, among 4,096 ranks."""
    reduce, exchange = (build.check("benches/exchange.sched", status=0, exchange=k) for k in (0, 1))
    yield Row("2,000 `all_reduce` among 4,096 ranks", reduce)
    ratio = exchange.wall_s / reduce.wall_s
    figure, target = f"{ratio:.2f} times the all-reduce", "the same, within 25%"
    yield Row("2,000 `all_to_all` among 4,096 ranks", exchange, figure, target, ratio <= 1.25)
