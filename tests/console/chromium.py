"""Finds the browser for the tests. Run as a module, it prints the path, or fails if there is none."""

import os
import shutil
import sys

from playwright.sync_api import sync_playwright

NAMES = (
    "chromium",
    "google-chrome",
    "google-chrome-stable",
    "chromium-browser",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
# The browser has no business with any server but the test's.
FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


def find_chromium(playwright):
    if chosen := os.environ.get("LIMNER_TEST_CHROMIUM"):
        names, advice = [chosen], f"LIMNER_TEST_CHROMIUM names {chosen}, which is not a program"
    else:
        names, advice = (
            [*NAMES, playwright.chromium.executable_path],
            "no Chromium yet: `make test` installs one",
        )
    for path in filter(None, map(shutil.which, names)):
        return path
    raise FileNotFoundError(advice)


def launch(playwright):
    return playwright.chromium.launch(executable_path=find_chromium(playwright), args=FLAGS)


if __name__ == "__main__":
    with sync_playwright() as started:
        try:
            print(find_chromium(started))
        except FileNotFoundError as error:
            sys.exit(str(error))
