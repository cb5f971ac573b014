import procrastinate
import requests
from procrastinate.testing import InMemoryConnector

from frequent_failure import attempt, transient

app = procrastinate.App(connector=InMemoryConnector())  # yours is a PsycopgConnector


@app.task(name="fetch", retry=3, pass_context=True)  # three retries are four runs
@attempt(lambda context, **_: context.job.attempts + 1, of=4)
@transient
def fetch(context, url):
    requests.get(url, timeout=5).raise_for_status()
