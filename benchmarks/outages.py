"""An outage on Celery with two processes, and a great many jobs that wait."""

import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import timeline
from celery import Celery
from loopback import Sink, Upstream, running, wait_for
from servers import RabbitServer, RedisServer
from timing import cpu_of

JOBS, SECONDS = 600, 60
WAYS = [
    *("stock, 3 retries", "stock, endless retries", "ours, with no upstream"),
    *("pybreaker, endless retries", "ours"),
]


class Slow(Upstream):
    """While it is down, a call takes `delay` to fail."""

    def __init__(self, delay):
        super().__init__()
        self.delay, self.failures = delay, []

    def answer(self, request):
        if self.is_down:
            self.failures.append(time.time())
            time.sleep(self.delay)
        return super().answer(request)


@contextmanager
def fleet(way, delay, broker=None):
    with RedisServer() as redis, Slow(delay) as upstream, Sink() as sink:
        names = {"WAY": way, "REDIS": redis.url, "UPSTREAM": upstream.url, "DSN": sink.dsn}
        names["CELERY_BROKER_URL"] = broker or redis.url
        command = "celery -A outage_app worker -c2 --without-mingle --without-gossip"
        options = {"cwd": Path(__file__).parent, "env": os.environ | names}
        with running([sys.executable, "-m", *command.split()], **options) as worker:
            store, app = redis.client(), Celery(broker=broker or redis.url, set_as_current=False)
            app.send_task("other", [0])
            wait_for(lambda: store.lpop("waits"))
            upstream.is_down = True
            yield SimpleNamespace(
                send=app.send_task,
                worker=worker,
                upstream=upstream,
                sink=sink,
                times=lambda key: [float(each) for each in store.lrange(key, 0, -1)],
            )


def meet(way):
    with fleet(way, delay=0.1) as run:
        start, cpu = time.time(), cpu_of(run.worker)
        for number in range(JOBS):
            time.sleep(max(start + number * SECONDS / JOBS - time.time(), 0))
            run.send("job")
            if number % 10 == 0:
                run.send("other", [time.time()])
        refused = run.upstream.refused
        wait_for(lambda: run.upstream.refused > refused)  # the worst time for whoever probes
        run.upstream.is_down, back = False, time.time() - start
        cpu = (cpu_of(run.worker) - cpu) / back
        wait_for(lambda: len(run.times("done") + run.times("dead")) >= JOBS, way, 300)
        time.sleep(1)
        events = [timeline.seconds_of(event) for event in run.sink.events]
        series = {"calls": run.upstream.failures, "events": events}
        series |= {key: run.times(key) for key in ("done", "dead")}
        relative = {key: [at - start for at in times] for key, times in series.items()}
        wait = statistics.median(run.times("waits"))
        return SimpleNamespace(**relative, wait=wait, back=back, cpu=cpu)


def holding():
    with ThreadPoolExecutor(3) as pool:  # these mostly wait on the dead upstream
        runs = dict(zip(WAYS[:3], pool.map(meet, WAYS[:3]), strict=True))
    runs |= {way: meet(way) for way in WAYS[3:]}
    print("| | Dead jobs | Failed calls | Events | Another job's wait | All done | CPU |")
    for way, run in runs.items():
        last = "" if run.dead else f"{max(run.done) - run.back:.0f} s"
        counts = " | ".join(f"{len(each):,}" for each in (run.dead, run.calls, run.events))
        print(f"| {way} | {counts} | {run.wait:.2f} s | {last} | {run.cpu:.0%} |")
    if path := os.environ.get("PICTURE"):
        panels = {"Celery, 3 retries": runs[WAYS[0]], 'With upstream="payments"': runs["ours"]}
        Path(path).write_text(timeline.draw(panels, JOBS, SECONDS))


def waiting():
    """How soon a healthy job starts, with none waiting and then with 5,000."""
    for broker in ("Redis", "RabbitMQ"):
        for way in ("ours, waiting", "stock, waiting"):
            url = RabbitServer.shared().new_url() if broker == "RabbitMQ" else None
            with fleet(way, delay=0, broker=url) as run:
                before = _start_time(run)
                for _ in range(5000):
                    run.send("job")
                seen = -1
                while seen < (seen := run.upstream.refused) < 5000:
                    time.sleep(3)
                time.sleep(3)
                print(f"{broker}, {way}: {before} alone, {_start_time(run)} beside {seen:,} run")


def _start_time(run):
    before = len(run.times("waits"))
    for _ in range(20):
        run.send("other", [time.time()])
        time.sleep(0.1)
    time.sleep(2)
    waits = run.times("waits")[before:]
    return f"{statistics.median(waits) * 1000:.0f} ms" if len(waits) == 20 else "never"
