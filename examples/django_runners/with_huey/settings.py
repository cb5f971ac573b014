import os

import sentry_sdk

from frequent_failure import before_send

sentry_sdk.init(before_send=before_send)

SECRET_KEY = "only an example"
INSTALLED_APPS = ["huey.contrib.djhuey", "with_huey"]
HUEY = {"name": "pictures", "url": os.environ["REDIS_URL"]}
