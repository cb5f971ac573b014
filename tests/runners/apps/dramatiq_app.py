import sys

import dramatiq
import jobs
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO
from redis import Redis
from sentry_sdk.integrations.dramatiq import DramatiqIntegration

from frequent_failure.runners.dramatiq import install

jobs.start_sentry(*([] if "early" in jobs.FLAGS else [DramatiqIntegration()]))
jobs.CONTROL += [lambda: dramatiq.Retry(delay=1), dramatiq.Retry]


class Theirs(dramatiq.Middleware):
    def before_process_message(self, broker, message):
        if message.actor_name in jobs.JOBS:
            jobs.hit(f"theirs-{message.args[0]}")
            trace = message.options.get("traceback", "").splitlines()[-1:]  # less the frames
            jobs.saw({**message.asdict(), "options": {**message.options, "traceback": trace}})

    def after_ack(self, broker, message):
        if "eta" not in message.options:
            client.set(f"acked:{message.message_id}", "acknowledged")

    def after_nack(self, broker, message):
        client.set(f"dead:{message.message_id}", message.options.get("traceback", "dead"))


client = Redis.from_url(jobs.REDIS)
if "rabbitmq" in jobs.FLAGS:
    broker = RabbitmqBroker(url=jobs.BROKER)
else:
    namespace = "staging" if "staging" in jobs.FLAGS else "dramatiq"
    broker = RedisBroker(
        url=jobs.REDIS, namespace=namespace, heartbeat_timeout=4000, maintenance_chance=100_000
    )
broker.add_middleware(Theirs())
broker.add_middleware(AsyncIO())
dramatiq.set_broker(broker)


def declare(name, spec):
    options = {"max_retries": None if spec.budget == jobs.ENDLESS else spec.budget - 1}
    if spec.time_limit:
        options["time_limit"] = spec.time_limit * 1000
    if spec.only:
        options["retry_when"] = lambda n, error: (
            n < spec.budget - 1 and isinstance(error, spec.only)
        )
    function = spec.function(name, sys.modules[__name__])
    globals()[name] = dramatiq.actor(function, min_backoff=1, max_backoff=2, **options)


jobs.set_up(lambda **options: install(broker, **options), declare)


def send(name, *args):
    return broker.get_actor(name).send(*args).message_id


def send_chain(*steps):
    messages = [
        broker.get_actor(name).message_with_options(args=tuple(args), pipe_ignore=True)
        for name, *args in steps
    ]
    return dramatiq.pipeline(messages).run().messages[0].message_id


def send_expiring(name, *args):
    broker.get_actor(name).send_with_options(args=args, max_age=1400)


@dramatiq.actor
def call_back(message, error):
    jobs.hit("called-back")


def send_with_callback(name, *args):
    broker.get_actor(name).send_with_options(args=args, on_failure=call_back)


def record(message_id):
    found = client.get(f"dead:{message_id}") or client.get(f"acked:{message_id}")
    return found and found.decode()


if __name__ == "__main__":
    jobs.serve_commands(
        send=send,
        send_with_callback=send_with_callback,
        send_expiring=send_expiring,
        send_chain=send_chain,
        record=record,
    )
