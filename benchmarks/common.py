"""What every benchmark needs: one core, a timer, the data and glafic."""

import os
import subprocess
import sys
import time
from pathlib import Path

DATA = Path(os.environ.get("LENSFOLD_DATA", Path(__file__).parents[2] / "shared" / "data"))


# A child inherits its parent's peak memory, so a small process stands between.
_MEASURE = """import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def use_one_core():
    """Pin this process, and those that it starts, to one core."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def timed(function, repeats=1):
    """The median seconds of a call, and its last result."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - began)
    return sorted(seconds)[len(seconds) // 2], result


def run_command(*arguments):
    """Run the lensfold command. Return its seconds and its peak memory in MB."""
    command = [sys.executable, "-S", "-c", _MEASURE, sys.executable, "-m", "lensfold", *map(str, arguments)]
    seconds, memory = map(float, subprocess.run(command, capture_output=True, check=True).stdout.split()[-2:])
    return seconds, memory / 1024


def run_glafic(folder, text):
    """Run the executable named by $GLAFIC on this input. Return its seconds and what it printed."""
    if "GLAFIC" not in os.environ:
        raise SystemExit("set GLAFIC to the glafic executable")
    (folder / "run.input").write_text(text)
    options = {"cwd": folder, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "check": True}
    seconds, process = timed(lambda: subprocess.run([os.environ["GLAFIC"], "run.input"], **options))
    return seconds, process.stdout + process.stderr
