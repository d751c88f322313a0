"""Runs the `collcheck` binary, never past a deadline."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .results import Json

REPLAY_SECONDS = 8
SAVE_EVERY_SECONDS = 5

# Takes records as they come, each a line.
Keeper = Callable[[list[bytes]], None]


@dataclass
class Diff:
    """What one `collcheck diff` left behind."""

    report: Json
    # Why it did not get to its end, if it did not.
    trouble: str | None
    was_stopped: bool
    # The text of each saved disagreement, by file name.
    saved: dict[str, str]
    stderr: str

    def count(self, field: str) -> int:
        return int(self.report.get(field, 0))

    def runs(self) -> list[Json]:
        return [run for result in self.report.get("results", []) for run in result["runs"]]


@dataclass
class _Journal:
    """A file of records that is still growing."""

    path: Path
    keep: Keeper
    offset: int = 0

    def drain(self) -> None:
        if self.path.exists():
            with self.path.open("rb") as file:
                file.seek(self.offset)
                lines = [line for line in file if line.endswith(b"\n")]
            self.offset += sum(map(len, lines))
            self.keep(lines)


class Tool:
    def __init__(self, binary: Path, scratch: Path, is_rehearsal: bool) -> None:
        self.backend = "nccl-cpu" if is_rehearsal else "nccl"
        self.binary = binary
        self.scratch = scratch
        self.library: str | None = None
        # The fallbacks in force.
        self.variables: dict[str, str] = {}

    def schedule(self, name: str, text: str) -> str:
        """Writes a schedule, and returns a name that says nothing about this machine."""
        (self.scratch / f"{name}.sched").write_text(text)
        return f"{name}.sched"

    def doctor(self, backend: str, seconds: float) -> Json | None:
        """`None` if it gave no answer in time."""
        folder = self._folder()
        with self._started(["doctor", f"--backend={backend}", *self._library_flag()], folder) as process:
            _ends_by(process, time.monotonic() + seconds)
        return _report(folder)

    def diff(self, arguments: Sequence[str], seconds: float, keep: Keeper) -> Diff:
        return self.diffs([arguments], seconds, keep)[0]

    def diffs(
        self, commands: Sequence[Sequence[str]], seconds: float, keep: Keeper, on_software: bool = False
    ) -> list[Diff]:
        """Runs them side by side. One that is stopped is judged by the records it had written."""
        end = time.monotonic() + seconds
        if on_software:
            backend = ["--backend=nccl-cpu"]
        else:
            # A rehearsal stands for a machine with one GPU, whose ranks talk over sockets.
            backend = [f"--backend={self.backend}", *["--transport=socket"] * (self.backend == "nccl-cpu")]
        folders = [self._folder() for _ in commands]
        journals = [_Journal(folder / "records", keep) for folder in folders]
        with ExitStack() as stack:
            # First in, so that these come after the processes have ended, even on an interrupt.
            for journal in journals:
                stack.callback(journal.drain)
            processes = []
            for arguments, folder in zip(commands, folders, strict=True):
                files = [f"--record={folder.name}/records", f"--out={folder.name}/saved"]
                common = ["diff", *backend, "--no-launcher", *self._library_flag(), *files]
                processes.append(stack.enter_context(self._started([*common, *arguments], folder)))
            stopped = [True]
            while any(stopped) and time.monotonic() < end:
                pause = min(end, time.monotonic() + SAVE_EVERY_SECONDS)
                stopped = [not _ends_by(process, pause) for process in processes]
                for journal in journals:
                    journal.drain()
            stopped = [process.poll() is None for process in processes]

        end = time.monotonic() + REPLAY_SECONDS
        with ExitStack() as stack:
            replays = [
                stack.enter_context(self._started(["diff", "--replay", f"{folder.name}/records"], folder))
                for folder, was_stopped in zip(folders, stopped, strict=True)
                if was_stopped and (folder / "records").exists()
            ]
            for replay in replays:
                _ends_by(replay, end)
        return [_collect(*each) for each in zip(folders, processes, stopped, strict=True)]

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def _library_flag(self) -> list[str]:
        return [f"--nccl-library={self.library}"] if self.library else []

    @contextmanager
    def _started(self, arguments: Sequence[str], folder: Path) -> Iterator["subprocess.Popen[bytes]"]:
        """Its workers end by themselves when it is killed."""
        with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("ab") as stderr:
            process = subprocess.Popen(
                [self.binary, "--format=json", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self.scratch,
                env={**os.environ, **self.variables},
            )
        try:
            yield process
        finally:
            process.kill()
            # A process that is stuck in the GPU's driver may not even die.
            _ends_by(process, time.monotonic() + 1)


def _ends_by(process: "subprocess.Popen[bytes]", end: float) -> bool:
    try:
        process.wait(max(0.0, end - time.monotonic()))
    except subprocess.TimeoutExpired:
        return False
    return True


def _report(folder: Path) -> Json | None:
    try:
        report = json.loads((folder / "stdout").read_bytes())
    except ValueError:
        return None
    return report if isinstance(report, dict) else None


def _collect(folder: Path, process: "subprocess.Popen[bytes]", was_stopped: bool) -> Diff:
    stderr = (folder / "stderr").read_text(errors="replace")
    report = _report(folder) or {}
    trouble = None
    if was_stopped:
        trouble = "stopped for lack of time"
    elif report.get("unavailable"):
        trouble = str(report["unavailable"]["reason"])
    elif "schedules" not in report:
        trouble = f"collcheck ended with status {process.returncode}: {stderr.strip()[-500:]}"
    # The commands in them must not name a folder that is about to go.
    paths = sorted(folder.glob("saved/*.sched"))
    saved = {path.name: path.read_text().replace(f"{folder.name}/saved/", "") for path in paths}
    return Diff(report, trouble, was_stopped, saved, stderr)
