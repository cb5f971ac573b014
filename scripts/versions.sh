#!/bin/sh
# The core tests on each supported Python, and with the lowest dependencies that we declare.
set -eu
uv=.venv/bin/uv

run() { # a Python version, and which dependency versions to take
    echo "Python $1, $2 dependencies"
    venv=".tools/python$1-$2"
    $uv venv --quiet --clear --python "$1" "$venv"
    $uv pip install --quiet --python "$venv" --resolution "$2" --editable .
    $uv pip install --quiet --python "$venv" --group core
    $uv pip list --quiet --python "$venv" | grep -E '^(sentry-sdk|tenacity) '
    "$venv/bin/pytest" -q -n 2 tests/core
}

for python in 3.10 3.11 3.12 3.13 3.14; do run $python highest; done
run 3.10 lowest-direct

echo "The oldest runners"
$uv venv --quiet --clear --python 3.11 .tools/floors
$uv pip install --quiet --python .tools/floors --editable . --group floors
cd tests/runners
../../.tools/floors/bin/pytest -q -n 6 test_contract.py test_unknown_jobs.py test_outages.py \
    test_defaults.py test_removal.py test_temporal.py \
    -k 'not (sdk2 or sqs or quorum or rabbitmq or sentinel)'
