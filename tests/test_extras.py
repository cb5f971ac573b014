"""Each extra, alone in a clean environment."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = {
    **{
        name: f"runners.{name}"
        for name in ("arq", "celery", "dramatiq", "huey", "rq", "taskiq", "temporal")
    },
    "redis": "_ledger.redis",
    "rich": "_cli.table",
}


@pytest.mark.parametrize("extra", MODULES)
def test_it_has_all_that_its_module_imports(extra, tmp_path):
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.run([*install, "--target", tmp_path, f"{ROOT}[{extra}]"], check=True)
    code = f"import frequent_failure.{MODULES[extra]}"
    subprocess.run([sys.executable, "-S", "-E", "-c", code], cwd=tmp_path, check=True)
