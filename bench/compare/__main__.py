"""`python -m bench.compare [LOAD...]`. With no load named, it runs them all and rewrites the docs' table and chart."""

import json
import statistics
import subprocess
import sys

from bench.compare import report
from bench.compare.trial import LOADS

# The other loads wait on the provider's clock, so they vary little and take long.
ROUNDS = {"small": 3, "large": 3, "idle": 3}


def measure(load: str) -> dict[str, dict[str, float]]:
    trials: dict[str, list[dict[str, float]]] = {name: [] for name in report.CONTENDERS}
    for turn in range(ROUNDS.get(load, 1)):
        # Each round starts with another contender, so that drift in the machine favours none.
        first = turn % len(report.CONTENDERS)
        for name in report.CONTENDERS[first:] + report.CONTENDERS[:first]:
            output = subprocess.check_output([sys.executable, "-m", "bench.compare.trial", load, name], text=True)
            print(load, name, output, end="", file=sys.stderr)
            trials[name].append(json.loads(output))
    return {
        name: {key: statistics.median(run[key] for run in runs) for key in runs[0]} for name, runs in trials.items()
    }


medians = {load: measure(load) for load in sys.argv[1:] or LOADS}
print(report.table(medians))
if not sys.argv[1:]:
    report.publish(medians)
