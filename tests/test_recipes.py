"""The recipes for hosts with no adapter, and the Django shop."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import outcomes, tag
from loopback import running, wait_for
from recipes import never_retried
from servers import RabbitServer, SqsServer

EXAMPLES = Path(__file__).parents[1] / "examples"


def procrastinate(url, request):
    from recipes.procrastinate_job import app, fetch

    async def main():
        async with app.open_async():
            await fetch.defer_async(url=url)
            await app.run_worker_async(wait=False, install_signal_handlers=False)

    asyncio.run(main())


def saq(url, request):
    from recipes.saq_job import fetch
    from saq import Queue, Worker

    async def main():
        queue = Queue.from_url(request.getfixturevalue("redis_server").url)
        await queue.enqueue("fetch", url=url, retries=4)
        worker = Worker(queue, [fetch], dequeue_timeout=0.1)
        while await queue.count("queued"):
            await worker.process()

    asyncio.run(main())


def sqs(url, request):
    import boto3
    from recipes.sqs_loop import poll

    with SqsServer() as server:
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        client = boto3.client(
            "sqs", "us-east-1", endpoint_url=f"http://127.0.0.1:{server.port}", **keys
        )
        client.create_queue(QueueName="dead")
        arn = "arn:aws:sqs:us-east-1:123456789012:dead"
        redrive = json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": 4})
        attributes = {"VisibilityTimeout": "0", "RedrivePolicy": redrive}
        queue = client.create_queue(QueueName="jobs", Attributes=attributes)["QueueUrl"]
        client.send_message(QueueUrl=queue, MessageBody=url)
        for _ in range(8):
            poll(client, queue)


def apscheduler(url, request):
    from apscheduler.events import EVENT_JOB_ERROR, EVENT_JOB_EXECUTED
    from apscheduler.schedulers.background import BackgroundScheduler

    scheduler, ended = (
        BackgroundScheduler(job_defaults={"misfire_grace_time": 60}),
        threading.Event(),
    )
    scheduler.add_listener(lambda event: ended.set(), EVENT_JOB_ERROR | EVENT_JOB_EXECUTED)
    never_retried.with_apscheduler(scheduler, url)
    scheduler.start()
    ended.wait(60)
    scheduler.shutdown()


def django(url, request):
    import django
    from django.conf import settings

    settings.configured or settings.configure()
    settings.TASKS = {"default": {"BACKEND": "django_tasks.backends.immediate.ImmediateBackend"}}
    settings.LOGGING_CONFIG = None
    django.setup()
    never_retried.with_django(url)


def fastapi(url, request):
    from fastapi import FastAPI
    from fastapi.testclient import TestClient

    never_retried.with_fastapi(app := FastAPI())
    with suppress(OSError):
        TestClient(app).post("/fetch", params={"url": url})


each_ending = pytest.mark.parametrize(
    ("script", "runs", "expected"), [("503,503,200", 3, []), ("503", 4, ["gave_up"])]
)


@each_ending
@pytest.mark.parametrize("events", ["before_send"], indirect=True)
@pytest.mark.parametrize("host", [procrastinate, saq, sqs, apscheduler, django, fastapi])
def test_a_recipe(events, failures, upstream, request, host, script, runs, expected):
    host(f"{upstream.url}/job?script={script}", request)
    failures.exit()
    assert (len(upstream.hits["job"]), outcomes(events)) == (runs, expected)


@each_ending
def test_a_cron_script(lean, sink, upstream, script, runs, expected):
    command = [
        sys.executable,
        EXAMPLES / "recipes/never_retried.py",
        f"{upstream.url}/job?script={script}",
    ]
    subprocess.run(command, env={**os.environ, "SENTRY_DSN": sink.dsn}, capture_output=True)
    assert (len(upstream.hits["job"]), outcomes(sink.events)) == (runs, expected)
    assert sink.check_ins[-1]["status"] == ("error" if expected else "ok")


@pytest.mark.xdist_group("rabbitmq-False")
def test_the_django_shop(lean, sink, upstream, tmp_path):
    names = {"BROKER_URL": RabbitServer.shared().new_url(), "PAYMENTS_URL": upstream.url}
    options = {"cwd": EXAMPLES / "shop", "env": {**os.environ, **names, "SENTRY_DSN": sink.dsn}}
    send = """
from shop.tasks import charge, send_receipt
send_receipt.delay("heals?script=503,200")
send_receipt.delay("dies?script=503")
charge.delay("charge?script=503,503,503,200")
"""
    worker = f"celery -A shop worker -c1 --beat -s {tmp_path}/beat --without-mingle"
    with running([sys.executable, "-m", *worker.split()], **options):
        subprocess.run([sys.executable, "-c", send], check=True, **options)
        wait_for(lambda: len(upstream.hits["charge"]) == 4 and upstream.hits["rates"], timeout=120)
        wait_for(lambda: sink.events)
    assert [len(upstream.hits[key]) for key in ("heals", "dies")] == [2, 3]
    [event] = sink.events
    assert (tag(event, "job"), event["tags"]["team"]) == ("shop.tasks.send_receipt", "checkout")
