import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def panels():
    for file in sorted((DEPLOY / "grafana/dashboards").glob("*.json")):
        yield from json.loads(file.read_text())["panels"]
