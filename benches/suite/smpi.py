"""`check` beside SimGrid's SMPI, on the same calls."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from .build import Build
from .measure import ROOT, Row, measure, median, need

RANKS = 512
SMPI_STEPS = 50
OWN_STEPS = 10_000
OPTIONS = {"smpi/simulate-computation": "no", "smpi/privatization": "no", "contexts/stack-size": "128"}


def platform(zone: str) -> str:
    doctype = '<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">'
    return f'<?xml version="1.0"?>\n{doctype}\n<platform version="4.1">\n{zone}\n</platform>\n'


def networks() -> dict[str, tuple[str, dict[str, str]]]:
    """SMPI's default model of the network, and its cheapest."""
    links = 'speed="1Gf" bw="25GBps" lat="2us"'
    cluster = f'<cluster id="all" prefix="gpu" suffix="" radical="0-{RANKS - 1}" {links}/>'
    hosts = "".join(f'<host id="gpu{rank}" speed="1Gf"/>' for rank in range(RANKS))
    unrouted = f'<zone id="all" routing="None">{hosts}</zone>'
    return {"default": (cluster, {}), "constant": (unrouted, {"network/model": "Constant"})}


def smpi(build: Build) -> Iterator[Row]:
    """512 ranks, all-reduce and sync on two communicators, beside SimGrid's SMPI."""
    need("smpicc", "smpirun", package="libsimgrid-dev")
    own = build.check("benches/grid.sched", f"--ranks={RANKS}", status=0, steps=OWN_STEPS)
    own_rate = 2 * RANKS * OWN_STEPS / own.cpu_s
    yield Row(f"`check`: 512 ranks, {OWN_STEPS:,} steps", own, f"{own_rate:,.0f} rank-calls a CPU second")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        measure(["smpicc", "-O2", str(ROOT / "benches/grid.c"), "-o", "grid"], folder=folder)
        (folder / "hosts").write_text("".join(f"gpu{rank}\n" for rank in range(RANKS)))
        for name, (zone, options) in networks().items():
            (folder / "platform.xml").write_text(platform(zone))
            flags = [f"--cfg={key}:{value}" for key, value in (OPTIONS | options).items()]
            command = [
                "smpirun",
                "-np",
                str(RANKS),
                "-platform",
                "platform.xml",
                "-hostfile",
                "hosts",
                *flags,
            ]
            run = median(build.repeats, [*command, "./grid", str(SMPI_STEPS)], folder=folder)
            rate = 2 * RANKS * SMPI_STEPS / float(run.output.split("seconds in the loop:")[1].split()[0])
            figure = f"{rate:,.0f} rank-calls a CPU second; `check` is {own_rate / rate:,.0f} times that"
            work = f"SMPI, {name} network: {SMPI_STEPS} steps"
            target = ("100 times", own_rate >= 100 * rate) if name == "default" else ("", None)
            yield Row(work, run, figure, *target)
