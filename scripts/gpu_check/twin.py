"""Runs again on the software device what has run on the GPU, and lists where the two differ."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .results import DIFFERENCES, FAILED, NO_ANSWER, PASSED, SKIPPED, Json, Results
from .tool import Tool

# Schedules that one command is given. It takes a second to start, and may be stopped in the middle.
BATCH = 25


@dataclass
class Batch:
    transport: str
    modes: tuple[str, ...]
    # By the name of the file that each is written to.
    records: dict[str, Json]


@dataclass
class Twin:
    tool: Tool
    results: Results
    gpus: int
    jobs: int

    def compare(self, seconds: float) -> Json:
        end = time.monotonic() + seconds
        # On Arm, or with a stripped NCCL, there is no device. That says nothing about the GPU.
        checks = (self.tool.doctor("nccl-cpu", seconds) or {}).get("nccl-cpu", {}).get("checks", [])
        if lacking := [check["message"] for check in checks if not check["ok"] and check["name"] != "trial"]:
            return {"result": SKIPPED, "message": lacking[0]}
        records = [json.loads(line) for line in self.results.records()]
        batches = self._batches(records)
        compared = 0
        differences: list[Json] = []
        troubles: set[str] = set()
        while batches and time.monotonic() < end:
            now, batches = batches[: self.jobs], batches[self.jobs :]
            lines: list[bytes] = []
            commands = [self._command(batch, end - time.monotonic()) for batch in now]
            diffs = self.tool.diffs(commands, end - time.monotonic(), lines.extend, on_software=True)
            troubles |= {diff.trouble for diff in diffs if diff.trouble and not diff.was_stopped}
            originals = {name: record for batch in now for name, record in batch.records.items()}
            for twin in map(json.loads, lines):
                compared += 1
                differences += _differences(originals[twin["name"]], twin)

        for difference in differences:
            head = "# ==== {name}, {mode}: {on_gpu} on the GPU, {on_software} on the software device\n"
            self.results.log(DIFFERENCES, head.format(**difference) + difference.pop("schedule") + "\n")
        # A schedule that may hang is free to end otherwise, but not to leave other values.
        is_wrong = any(difference["kind"] == "values" for difference in differences)
        message = f"{compared} of {len(records)} schedules ran again, and {len(differences)} runs differ"
        return {
            "result": FAILED if is_wrong else PASSED if compared and not troubles else NO_ANSWER,
            "message": "; ".join([message, *sorted(troubles)]),
            "schedules": compared,
            "differences": differences,
        }

    def _batches(self, records: Sequence[Json]) -> list[Batch]:
        """Those with a run that did not finish come first, since they say the most about a driver."""
        alike: dict[tuple[bool, str, tuple[str, ...]], list[tuple[str, Json]]] = defaultdict(list)
        for number, record in enumerate(records):
            # Large messages would take all the time.
            if modes := tuple(run["mode"] for run in record["runs"] if run["mode"] != "large"):
                name = self.tool.schedule(f"twin-{number}", record["schedule"])
                all_finished = all(run["outcome"] == "finished" for run in record["runs"])
                alike[all_finished, self._transport(record), modes].append((name, record))
        return [
            Batch(transport, modes, dict(named[start : start + BATCH]))
            for (_, transport, modes), named in sorted(alike.items())
            for start in range(0, len(named), BATCH)
        ]

    def _transport(self, record: Json) -> str:
        """The nearest to what the GPUs used. Ranks that share one have sockets."""
        ranks = re.search(r"^ranks (\d+)$", record["schedule"], re.MULTILINE)
        seen = self.results.summary["stages"]["two-ranks"].get("transports", [])
        if not ranks or int(ranks[1]) > self.gpus or not seen:
            return "socket"
        return {"P2P": "p2p", "SHM": "shm"}.get(seen[0].split("/")[0], "socket")

    def _command(self, batch: Batch, seconds: float) -> list[str]:
        flags = [f"--transport={batch.transport}", f"--modes={','.join(batch.modes)}", "--shrink-time=0"]
        return [*batch.records, *flags, f"--time-limit={max(seconds - 2, 0.1)}"]


def _differences(original: Json, twin: Json) -> Iterator[Json]:
    on_gpu = {run["mode"]: run for run in original["runs"]}
    for run in twin["runs"]:
        first = on_gpu[run["mode"]]
        found = {"name": original["name"], "mode": run["mode"], "schedule": original["schedule"]}
        if first["outcome"] != run["outcome"]:
            yield {**found, "kind": "outcome", "on_gpu": first["outcome"], "on_software": run["outcome"]}
        elif _digests(first) != _digests(run):
            yield {**found, "kind": "values", "on_gpu": "some values", "on_software": "other values"}


def _digests(run: Json) -> list[str]:
    """Of the elements that must be the same in any order of reduction."""
    return [output["digest"] for output in run.get("outputs", [])]
