"""`python tests/run.py [PYTEST OPTIONS]` installs what the tests need into `.venv`, and runs them."""

import os
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cli import CHECKOUT, prepare_venv

command = [prepare_venv("[dev]"), "-m", "pytest", "-q", "-n", "auto", "--dist", "loadfile", *sys.argv[1:]]
sys.exit(subprocess.call(command, cwd=CHECKOUT, env=os.environ | {"PYTHONPATH": str(CHECKOUT)}))  # also if it has moved
