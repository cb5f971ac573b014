from django.apps import AppConfig
from huey.contrib.djhuey import HUEY

from frequent_failure.runners.huey import install


class PicturesConfig(AppConfig):
    name = "with_huey"

    def ready(self):
        install(HUEY)
