"""Time the default simulation, 7000×128×512, from the command's start to its last file. Needs 4 GB of disk; Unix."""

import resource
import subprocess
import sys
import tempfile
import time

FRAMES = int(sys.argv[1]) if len(sys.argv) > 1 else 7000

with tempfile.TemporaryDirectory() as folder:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "voltsieve", "simulate", folder, "--frames", str(FRAMES)], check=True)
    seconds = time.perf_counter() - started
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(f"{FRAMES / seconds:.0f} frames/s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {peak / 1e6:.0f} MB at most")
