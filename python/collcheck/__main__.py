"""`python -m collcheck` is the command, for when its folder is not on PATH."""

import os
import sys

from ._command import binary

os.execv(binary(), ["collcheck", *sys.argv[1:]])
