"""`limner dev` in a process of its own."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support import until


class Dev:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def __getitem__(self, label):
        return re.search(rf"^{label}: +(\S+)", self.log.read_text(), re.M)[1]

    def says(self, text):
        until(lambda: text in self.log.read_text() or self.process.poll() is not None, 90)
        assert text in self.log.read_text()

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@contextmanager
def dev(*options, python=sys.executable, **env):
    """In the working directory."""
    log = Path("dev.log").absolute()
    with log.open("w") as out:
        command = [python, "-m", "limner", "dev", *options]
        process = subprocess.Popen(command, stdout=out, stderr=out, env=os.environ | env)
    try:
        running = Dev(process, log)
        running.says("Limner is ready")
        yield running
    finally:
        process.terminate()
        process.wait(60)
