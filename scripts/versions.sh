#!/bin/sh
# The tests on the oldest dependencies and runners that we declare.
set -eu
uv=.venv/bin/uv

echo "The lowest dependencies"
$uv venv --quiet --clear --python .venv .tools/lowest
$uv pip install --quiet --python .tools/lowest --resolution lowest-direct --editable .
$uv pip install --quiet --python .tools/lowest --group core
$uv pip list --quiet --python .tools/lowest | grep -E '^(sentry-sdk|tenacity) '
.tools/lowest/bin/pytest -q -n 2 tests/core

echo "The oldest runners"
$uv venv --quiet --clear --python .venv .tools/floors
$uv pip install --quiet --python .tools/floors --editable . --group floors
# The oldest runners lack what these kills need.
newer='Huey-on-processes-Time or list-Forced or stream-Forced or tardy or relaunch or requeued_at'
cd tests/runners
../../.tools/floors/bin/pytest -q -n 6 test_contract.py test_unknown_jobs.py test_outages.py \
    test_defaults.py test_removal.py test_temporal.py test_kills.py \
    -k "not (sdk2 or sqs or quorum or rabbitmq or sentinel or $newer)"
