import os

from celery import Celery

from frequent_failure import transient
from frequent_failure.runners.celery import install

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()

install(app, default=transient())
