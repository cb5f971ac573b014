"""The examples, the code in the manual, and the package as a user installs it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from servers import missing

import frequent_failure

pytestmark = pytest.mark.usefixtures("lean")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The last listener that a page sets must also work when it is called.
FAIL_ONCE = """
from frequent_failure import discard_on
discard_on(KeyError)(lambda: {}[0])()
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def example(*command):
    return run(sys.executable, *command, cwd=ROOT / "examples").stdout


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    code = FAIL_ONCE.join([*blocks(page, "python"), ""])
    if "import openai" in code:
        monkeypatch.delenv("PYTHONPATH")  # which hides it
    (tmp_path / "test_page.py").write_text(code)
    runner = ["-m", "pytest", "-q"] if "def test_" in code else []
    result = run(sys.executable, *runner, "test_page.py", cwd=tmp_path)
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
        assert not anchor or anchor in [h.replace("`", "").replace(" ", "-") for h in headings]


@pytest.mark.parametrize("runner", ["arq", "celery", "dramatiq", "huey", "rq", "taskiq"])
def test_a_runners_example(runner):
    shutil.which("redis-server") or missing("redis-server")
    printed = example("with_runner.py", runner)
    assert printed == "heals: 3 runs, 0 in Sentry\ndies: 4 runs, 1 in Sentry\n"


def test_the_changelog_opens_with_this_release():
    newest = re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert newest == frequent_failure.__version__


def test_the_deploy_example():
    assert example("deploy.py").splitlines() == [
        "old worker: 0 runs, and the job is put back",
        "new worker: 1 run, 0 in Sentry",
    ]


def test_the_adapter_example():
    raised = re.findall(r": (\w+)", example("own_adapter.py"))
    assert raised == ["FrequentFailureError"] * 3 + ["ConnectionRefusedError"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_prints_the_readmes_table_outside_the_checkout(source, tmp_path):
    copy, site, pip = tmp_path / "copy", tmp_path / "site", [sys.executable, "-m", "pip"]
    shutil.copytree(ROOT / "src", copy / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "-w", tmp_path, copy)
        [package] = tmp_path.glob("*.whl")
    else:
        git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for step in ("init", "add .", "commit --no-gpg-sign -m package"):
            run(*git, *step.split(), cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(*pip, "install", "--no-deps", "--target", site, package)
    for name in ("demo.py", "loopback.py", "outage.py"):
        shutil.copy(ROOT / "examples" / name, site)
    code = "import demo, frequent_failure; print(frequent_failure.__file__)"
    code += "; demo.main()" * (source == "wheel")
    printed = run(sys.executable, "-c", code, cwd=site).stdout
    assert source == "git" or blocks(ROOT / "README.md", "text")[0] in printed
    assert str(site) in printed
    assert (site / "frequent_failure/py.typed").exists()
