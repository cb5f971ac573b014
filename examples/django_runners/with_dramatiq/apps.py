import dramatiq
from django.apps import AppConfig

from frequent_failure.runners.dramatiq import install


class PicturesConfig(AppConfig):
    name = "with_dramatiq"

    def ready(self):
        install(dramatiq.get_broker())
