import os

import sentry_sdk

from frequent_failure import before_send

sentry_sdk.init(before_send=before_send)

SECRET_KEY = "only an example"
INSTALLED_APPS = ["django_rq", "with_rq"]
RQ_QUEUES = {"default": {"URL": os.environ["REDIS_URL"]}}
