#!/bin/sh
# Installs a Chromium for the console's tests, unless they would find one. `python` must be the project's.
set -eu
cd "$(dirname "$0")/.."

if python -m tests.console.chromium >/dev/null; then
    exit 0
elif [ -n "${LIMNER_TEST_CHROMIUM:-}" ]; then
    exit 1
fi

if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    echo "Installing Chromium with apt-get."
    # Ubuntu has Chromium only as a snap, so there this fails and Playwright's own build is used.
    if apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium fonts-liberation; then
        exit 0
    fi
    python -m playwright install --with-deps chromium
else
    echo "Installing Playwright's Chromium."
    python -m playwright install chromium
fi
