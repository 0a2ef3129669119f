"""Set up voltsieve in the folder .venv, then run the demo or the tests. Needs only Python 3.11 or newer.

python start.py demo [ARGUMENTS]
python start.py test [PYTEST ARGUMENTS]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# What to install, the module to run, and where.
TASKS = {"demo": (".", ["voltsieve", "demo", "--overwrite"], None), "test": (".[test]", ["pytest"], ROOT)}


def main(task: str = "", *arguments: str) -> int | str | None:
    if task not in TASKS or sys.version_info < (3, 11):
        return __doc__
    package, module, folder = TASKS[task]
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    print("Installing. The first time takes a few minutes.", flush=True)
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable", package]
    return subprocess.call(install, cwd=ROOT) or subprocess.call([PYTHON, "-m", *module, *arguments], cwd=folder)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
