"""The file that Python is given. It lies beside the package, and must parse on any Python 3."""

import importlib
import json
import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))
if sys.version_info < (3, 10):  # noqa: UP036
    reason = sys.executable + " is Python " + sys.version.split()[0] + ", and `record` needs 3.10 or later"
    with open(os.path.join(folder, "answer.json"), "w") as answer:
        json.dump({"unavailable": {"reason": reason, "remedy": "name another with `--python`"}}, answer)
    sys.exit()

# The name keeps clear of the script's own modules.
sys.path[:] = [folder] + [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)]
recorder = importlib.import_module("_collcheck_recorder.main")
del sys.path[0]
recorder.rank_main() if "COLLCHECK_SOCKET" in os.environ else recorder.main()
