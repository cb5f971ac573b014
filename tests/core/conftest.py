import logging
import random
import time

import pytest
from simulation import Runner

from frequent_failure import configure


@pytest.fixture
def runner(failures, monkeypatch, caplog):
    caplog.set_level(logging.ERROR)
    random.seed(0)
    runner = Runner()
    monkeypatch.setattr(time, "time", lambda: runner.now)
    return runner


@pytest.fixture(params=[None, "a schedule"], ids=["in memory", "shared"])
def ledger(request, runner, tmp_path):
    """Jobs are woken only where there is one."""
    configure(ledger=f"sqlite:///{tmp_path}/ledger.db")
    runner.__init__(request.param)
