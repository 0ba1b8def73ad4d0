"""Serve the simulator until stopped: `python -m limner_workers.simulator --port N`."""

import argparse
import resource
import signal
from contextlib import suppress

from . import Simulator

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m limner_workers.simulator", description="Simulated providers.")
    parser.add_argument("--port", type=int, default=0, help="loopback port (default: a free one)")
    parser.add_argument("--latency", type=float, default=0, metavar="S", help="seconds that each call takes")
    options = parser.parse_args()
    if not 0 <= options.latency < float("inf"):
        parser.error("--latency must be zero or more seconds")

    # Each call in flight holds a socket. Some systems refuse their own hard limit.
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        with Simulator(port=options.port) as simulator:
            simulator.configure(latency_s=options.latency)
            print(simulator.url, flush=True)
            signal.sigwait(STOP_SIGNALS)
    except (OSError, OverflowError) as error:
        parser.exit(1, f"Cannot listen on port {options.port}: {error}. Choose another with --port.\n")


if __name__ == "__main__":
    main()
