"""The output folder: at most eight files of at most 16 MiB, each replaced whole."""

import json
import os
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PASSED, FAILED, NO_ANSWER, SKIPPED = "passed", "failed", "no-answer", "skipped"

FILE_BYTES = 16 << 20
# The logs get less, so that all files together stay below 64 MiB.
LOG_BYTES = 2 << 20
RECORD_FILES = ("records.jsonl", "records-2.jsonl")
KNOWN_BUG = "known-bug.jsonl"
DISAGREEMENTS = "disagreements.txt"
DIFFERENCES = "differences.txt"
LOG = "gpu-check.log"
NCCL_LOG = "nccl.log"
SUMMARY = "summary.json"
ALL_FILES = (SUMMARY, *RECORD_FILES, KNOWN_BUG, DISAGREEMENTS, DIFFERENCES, LOG, NCCL_LOG)


class Results:
    def __init__(self, folder: Path, is_rehearsal: bool) -> None:
        self.folder = folder
        self.started = time.monotonic()
        self.summary: Json = {"format": 1, "result": "unfinished", "rehearsal": is_rehearsal, "stages": {}}
        self._prefix = "rehearsal-" if is_rehearsal else ""
        self._files: dict[str, bytes] = {}

    def seconds(self) -> float:
        return round(time.monotonic() - self.started, 1)

    def say(self, text: str) -> None:
        line = f"[{self.seconds():5.0f} s] {text}\n"
        self.log(LOG, line)
        print(line, end="", flush=True)

    def log(self, name: str, text: str) -> None:
        """Of a log that grows too long, the start and the end are kept."""
        whole, gap = self._files.get(name, b"") + text.encode(), b"\n[...]\n"
        if len(whole) > LOG_BYTES:
            whole = whole[: LOG_BYTES // 2 - len(gap)] + gap + whole[-LOG_BYTES // 2 :]
        self._write(name, whole)

    def keep_records(self, lines: list[bytes], names: tuple[str, ...] = RECORD_FILES) -> None:
        """Adds whole records while there is room, and counts the rest."""
        files = {name: bytearray(self._files.get(name, b"")) for name in names}
        for line in lines:
            roomy = next((file for file in files.values() if len(file) + len(line) <= FILE_BYTES), None)
            if roomy is None:
                self.summary["records_left_out"] = self.summary.get("records_left_out", 0) + 1
            else:
                roomy += line
        for name, file in files.items():
            if len(file) > len(self._files.get(name, b"")):
                self._write(name, bytes(file))

    def records(self) -> list[bytes]:
        """All that have been kept, the known bug's too."""
        return [
            line for name in (*RECORD_FILES, KNOWN_BUG) for line in self._files.get(name, b"").splitlines()
        ]

    def save_summary(self) -> None:
        self.summary["seconds"] = self.seconds()
        self._write(SUMMARY, json.dumps(self.summary, indent=1).encode() + b"\n")

    def _write(self, name: str, contents: bytes) -> None:
        self._files[name] = contents
        partial = self.folder / "partial.tmp"
        try:
            partial.write_bytes(contents)
            os.replace(partial, self.folder / (self._prefix + name))
        finally:
            partial.unlink(missing_ok=True)
