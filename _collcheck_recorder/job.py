"""What the command asks for, as `src/cli/record/recorder.rs` writes it."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Job:
    ranks: int
    nodes: int
    shapes_only: bool
    # Files of the user's, relative to where the command was started.
    stand_ins: list[str]
    is_module: bool
    timeout_seconds: float
    max_calls: int
    fork: bool
    # Whether the user has set PYTHONHASHSEED. If not, the coordinator's is 1.
    has_seed: bool
    any_torch: bool
    # Holds this package, the job, the answer and the events.
    folder: Path
    # The script or module, and its arguments.
    command: list[str]

    @property
    def ranks_per_node(self) -> int:
        return self.ranks // self.nodes

    @staticmethod
    def read() -> "Job":
        folder = Path(__file__).parent.parent
        return Job(**json.loads((folder / "job.json").read_text()), folder=folder, command=sys.argv[1:])

    def answer(self, **fields: object) -> None:
        partial = self.folder / "answer.partial"
        partial.write_text(json.dumps(fields))
        partial.rename(self.folder / "answer.json")
