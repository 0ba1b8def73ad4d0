"""`python -m bench.compare [LOAD...]` runs those loads, or all, and rewrites their part of the docs' figures."""

import json
import os
import statistics
import subprocess
import sys
import tempfile

from bench.compare import report
from bench.compare.trial import LOADS

# The other loads wait on the provider's clock, so they vary little and take long.
ROUNDS = {"small": 3, "large": 3, "idle": 3}


def measure(load: str, kept: str) -> dict[str, dict[str, float]]:
    trials: dict[str, list[dict[str, float]]] = {name: [] for name in report.CONTENDERS}
    # For minutes after many small files are deleted, ext4 is slow to make new ones, and MinIO's CPU nearly doubles.
    environment = os.environ | ({"BENCH_KEEP_IN": kept} if load == "small" else {})
    for turn in range(ROUNDS.get(load, 1)):
        # Each round starts with another contender, so that drift in the machine favours none.
        first = turn % len(report.CONTENDERS)
        for name in report.CONTENDERS[first:] + report.CONTENDERS[:first]:
            command = [sys.executable, "-m", "bench.compare.trial", load, name]
            output = subprocess.check_output(command, text=True, env=environment)
            print(load, name, output, end="", file=sys.stderr)
            trials[name].append(json.loads(output))
    return {
        name: {key: statistics.median(run[key] for run in runs) for key in runs[0]} for name, runs in trials.items()
    }


with tempfile.TemporaryDirectory() as folder:
    medians = {load: measure(load, folder) for load in sys.argv[1:] or LOADS}
print(report.table(medians))
report.publish(medians)
