import celery
import dramatiq
import huey as hueys
import pytest
from celery import _state
from dramatiq.brokers.stub import StubBroker

from frequent_failure.runners import celery as celery_adapter
from frequent_failure.runners import dramatiq as dramatiq_adapter
from frequent_failure.runners import huey as huey_adapter


@pytest.fixture(autouse=True)
def restored_celery(monkeypatch):
    """A worker makes its app the default, and a shared task is added to every later app."""
    monkeypatch.setattr(_state, "default_app", _state.default_app)
    monkeypatch.setattr(_state._tls, "current_app", _state._tls.current_app)
    monkeypatch.setattr(_state, "_on_app_finalizers", _state._on_app_finalizers.copy())


@pytest.fixture
def app():
    app = celery.Celery(broker="memory://", backend="cache+memory://", set_as_current=False)
    celery_adapter.install(app)
    return app


@pytest.fixture
def broker():
    broker = StubBroker()
    dramatiq_adapter.install(broker)
    worker = dramatiq.Worker(broker, worker_timeout=20, worker_threads=1)
    worker.start()
    yield broker
    worker.stop()


@pytest.fixture
def huey():
    huey = hueys.MemoryHuey()
    huey_adapter.install(huey)
    return huey
