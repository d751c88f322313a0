"""Running a command under GNU time, and what a benchmark reports."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIME = "/usr/bin/time"


class Skipped(Exception):
    """Something that the benchmark needs is not here."""


class Failed(Exception):
    """A command gave the wrong answer, so its time means nothing."""


@dataclass(frozen=True)
class Run:
    output: str
    wall_s: float
    cpu_s: float
    peak_mib: float
    baseline: "Run | None" = None


@dataclass(frozen=True)
class Row:
    work: str
    run: Run
    figure: str = ""
    target: str = ""
    met: bool | None = None


def need(*tools: str, package: str) -> None:
    for tool in tools:
        if not shutil.which(tool):
            raise Skipped(f"`{tool}` is missing; Debian has it in {package}")


def measure(command: list[str], status: int = 0, folder: Path = ROOT) -> Run:
    """A child of this interpreter would report the interpreter's peak memory if its own is less."""
    with tempfile.NamedTemporaryFile("r") as usage:
        timed = [TIME, "--quiet", "--format=%e %U %S %M", f"--output={usage.name}", *command]
        done = subprocess.run(timed, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode != status:
            said = (done.stdout + done.stderr)[-2000:]
            raise Failed(f"{' '.join(command)} ended with {done.returncode}, not {status}:\n{said}")
        wall, user, system, peak_kib = map(float, usage.read().split()[-4:])
    # GNU time counts in hundredths, and figures are divided by these.
    return Run(done.stdout, max(wall, 0.01), max(user + system, 0.01), peak_kib / 1024)


def median(repeats: int, command: list[str], status: int = 0, folder: Path = ROOT) -> Run:
    runs = sorted((measure(command, status, folder) for _ in range(repeats)), key=lambda run: run.wall_s)
    return runs[len(runs) // 2]
