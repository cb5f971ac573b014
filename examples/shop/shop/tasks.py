"""As they were before the library came, but for `charge`, which has a policy of its own."""

import logging

import requests
from celery import Task, shared_task
from django.conf import settings

from frequent_failure import network, retry_on

logger = logging.getLogger(__name__)


class ShopTask(Task):
    autoretry_for = (requests.RequestException,)
    max_retries = 2
    default_retry_delay = 1


def call(path):
    requests.get(f"{settings.PAYMENTS_URL}/{path}", timeout=5).raise_for_status()


@shared_task(base=ShopTask)
def send_receipt(path):
    try:
        call(path)
    except requests.RequestException:
        logger.exception("The receipt was not sent")
        raise


@shared_task
def refresh_rates():
    call("rates")


@shared_task(base=ShopTask)
@retry_on(network, attempts=4, wait=1, upstream="payments")
def charge(path):
    call(path)
