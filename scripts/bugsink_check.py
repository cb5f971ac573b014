"""Sends the demo to a real Bugsink server on loopback, and checks what it stored.

Bugsink has its own environment, and is no dependency of this package. With `--keep` the server
stays up, to be looked at in a browser.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))

from loopback import free_port, is_listening, running, wait_for  # noqa: E402

UV, BUGSINK = Path(sys.executable).with_name("uv"), ROOT / ".tools/bugsink"
CREATE = """
from django.contrib.auth import get_user_model
from projects.models import Project
get_user_model().objects.create_superuser("demo@example.org", "demo@example.org", "demo")
print(Project.objects.create(name="demo").dsn)
"""
READ = """
import json
from issues.models import Issue
print(json.dumps([
    [issue.calculated_type, issue.transaction, issue.event_set.count()]
    for issue in Issue.objects.order_by("digest_order")
]))
"""
EXPECTED = [
    ["HTTPError", "__main__.fetch_picture", 5],
    ["KeyError", "", 5],
    ["HTTPError", "__main__.send_receipt", 12],
    ["HTTPError", "payments", 1],
]


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def manage(*arguments):
    return run(BUGSINK / "bin/bugsink-manage", *arguments).strip().rpartition("\n")[2]


def main():
    if not (BUGSINK / "bin/gunicorn").exists():
        run(UV, "venv", "--quiet", "--clear", "--python", sys.executable, BUGSINK)
        run(UV, "pip", "install", "--quiet", "--python", BUGSINK, "bugsink", "gunicorn")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        address = "--host", "127.0.0.1", "--port", str(port)
        run(BUGSINK / "bin/bugsink-create-conf", "--template=local", *address)
        with open("bugsink_conf.py", "a") as conf:
            print('\nBUGSINK["PHONEHOME"] = False', file=conf)
        manage("migrate")
        dsn = manage("shell", "-c", CREATE)
        with running([BUGSINK / "bin/gunicorn", f"--bind=127.0.0.1:{port}", "bugsink.wsgi"]):
            wait_for(lambda: is_listening(port), "Bugsink")
            run(sys.executable, ROOT / "examples/demo.py", "--dsn", dsn)
            stored = json.loads(manage("shell", "-c", READ))
            for title, where, events in stored:
                print(f"{title:12}{where:28}{events:3} events")
            if "--keep" in sys.argv:
                input(f"Log in at http://127.0.0.1:{port} as demo@example.org / demo. Enter ends. ")
    if stored != EXPECTED:
        sys.exit(f"Expected {EXPECTED}")


if __name__ == "__main__":
    main()
