"""The release builds that the benchmarks time."""

import json
import subprocess
from dataclasses import dataclass
from functools import cached_property

from .measure import ROOT, Failed, Run, median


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

    @cached_property
    def collcheck(self) -> str:
        return self.given or cargo("collcheck")

    @cached_property
    def rates(self) -> str:
        return cargo("rates", "--bench", "rates")

    def check(self, file: str, *flags: str, status: int = 0, **values: int) -> Run:
        """Status 0 is `safe`."""
        sets = [f"--set={name}={value}" for name, value in values.items()]
        return median(self.repeats, [self.collcheck, "check", file, *flags, *sets], status)
