import requests
from django_rq import job
from rq import Retry

from frequent_failure import discard_on, http_status, network, retry_on, transient


@job("default", retry=Retry(2))
@transient
def fetch_picture(url):
    requests.get(url, timeout=5).raise_for_status()


@job
@retry_on(network, attempts=2, wait=0.1)
@discard_on(http_status(410))
def notify(url):
    requests.post(url, timeout=5).raise_for_status()
