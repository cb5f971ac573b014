import os

import sentry_sdk

from frequent_failure.sentry import FrequentFailureIntegration

SECRET_KEY = "only an example"
INSTALLED_APPS = ["shop"]
PAYMENTS_URL = os.environ.get("PAYMENTS_URL", "http://127.0.0.1:8001")

CELERY_BROKER_URL = os.environ.get("BROKER_URL", "amqp://127.0.0.1")
CELERY_BEAT_SCHEDULE = {"rates": {"task": "shop.tasks.refresh_rates", "schedule": 2.0}}


def label_the_team(event, hint):
    event.setdefault("tags", {})["team"] = "checkout"
    return event


# The shop's own `before_send` keeps its slot, so this library comes in as an integration.
sentry_sdk.init(before_send=label_the_team, integrations=[FrequentFailureIntegration()])
