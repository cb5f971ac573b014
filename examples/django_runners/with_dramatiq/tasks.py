import dramatiq
import requests

from frequent_failure import discard_on, http_status, network, retry_on, transient


@dramatiq.actor(max_retries=2, min_backoff=50)
@transient
def fetch_picture(url):
    requests.get(url, timeout=5).raise_for_status()


@dramatiq.actor
@retry_on(network, attempts=2, wait=0.1)
@discard_on(http_status(410))
def notify(url):
    requests.post(url, timeout=5).raise_for_status()
