#!/bin/sh
# Runs the tests against a real vision model. The first run downloads PyTorch, transformers and the model, into the
# user's caches and not the project's environment. PYTHON names the Python that has Limner and pytest.
set -eu
cd "$(dirname "$0")/../.."
python=${PYTHON:-.venv/bin/python}
server=${XDG_CACHE_HOME:-$HOME/.cache}/limner/vision

if [ ! -e "$server/.complete" ]; then
    "$python" -m venv "$server"
    "$server/bin/pip" install --quiet torch==2.13.0 'transformers[serving]==5.27.1' pillow requests
    "$server/bin/hf" download HuggingFaceTB/SmolVLM-256M-Instruct --exclude 'onnx/*'
    touch "$server/.complete"
fi

LIMNER_TEST_TRANSFORMERS=$server/bin/transformers exec "$python" -m pytest tests/real_model -m real_model "$@"
