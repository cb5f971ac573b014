import os

import sentry_sdk
from sentry_sdk.integrations.dramatiq import DramatiqIntegration

from frequent_failure import before_send

sentry_sdk.init(before_send=before_send, integrations=[DramatiqIntegration()])

SECRET_KEY = "only an example"
INSTALLED_APPS = ["django_dramatiq", "with_dramatiq"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
DATABASES["default"]["OPTIONS"] = {"transaction_mode": "IMMEDIATE"}  # several threads write
DRAMATIQ_BROKER = {
    "BROKER": "dramatiq.brokers.redis.RedisBroker",
    "OPTIONS": {"url": os.environ["REDIS_URL"]},
    "MIDDLEWARE": [
        "dramatiq.middleware.Retries",
        "django_dramatiq.middleware.DbConnectionsMiddleware",
        "django_dramatiq.middleware.AdminMiddleware",
    ],
}
