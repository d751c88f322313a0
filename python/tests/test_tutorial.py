"""The tutorial's last step. `tests/suite/manual/` runs its commands."""

import re
import subprocess
import sys
from pathlib import Path

TUTORIAL = (Path(__file__).parents[2] / "docs/guide/tutorial.md").read_text()


def test_its_test_fails_on_the_hang_and_passes_after_the_repair(torch_is_there, tmp_path):
    faulty, repaired = re.findall(r"(?s)```python title=train\.py\n(.*?)```", TUTORIAL)
    [test] = re.findall(r"(?s)```python title=test_train\.py\n(.*?)```", TUTORIAL)
    (tmp_path / "test_train.py").write_text(test)
    for script, status, words in (faulty, 1, "error[deadlock]"), (repaired, 0, "1 passed"):
        (tmp_path / "train.py").write_text(script)
        command = [sys.executable, "-m", "pytest", "test_train.py"]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert ran.returncode == status and words in ran.stdout, ran.stdout
