"""The release builds that the benchmarks time."""

import json
import subprocess
from dataclasses import dataclass, replace
from functools import cached_property

from .measure import ROOT, Failed, Run, median

BASELINE_LIMITS = ["prlimit", f"--data={4 << 30}", "--cpu=60", "--core=0"]


def cargo(target: str, *flags: str) -> str:
    command = ["cargo", "build", "--release", "--quiet", "--message-format=json-render-diagnostics", *flags]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    for message in map(json.loads, done.stdout.splitlines()):
        if done.returncode == 0 and message.get("executable") and message["target"]["name"] == target:
            return str(message["executable"])
    raise Failed(f"{' '.join(command)} failed")


@dataclass
class Build:
    repeats: int
    given: str | None
    baseline: str | None

    @cached_property
    def collcheck(self) -> str:
        return self.given or cargo("collcheck")

    @cached_property
    def rates(self) -> str:
        return cargo("rates", "--bench", "rates")

    def check(self, file: str, *flags: str, status: int = 0, **values: int) -> Run:
        """Status 0 is `safe`."""
        sets = [f"--set={name}={value}" for name, value in values.items()]
        return self.run(["check", file, *flags, *sets], status)

    def run(self, arguments: list[str], status: int = 0) -> Run:
        """The baseline has no figure if it gives another status, or none within its limits."""
        run = median(self.repeats, [self.collcheck, *arguments], status)
        if not self.baseline:
            return run
        try:
            return replace(
                run, baseline=median(self.repeats, [*BASELINE_LIMITS, self.baseline, *arguments], status)
            )
        except Failed:
            return run
