from django.apps import AppConfig

from frequent_failure.runners.rq import install


class PicturesConfig(AppConfig):
    name = "with_rq"

    def ready(self):
        install()
