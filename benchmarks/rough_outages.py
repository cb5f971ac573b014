"""Each shape of outage on Celery with two processes: stock, behind pybreaker, and ours."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from celery import Celery
from loopback import Sink, Upstream, running, wait_for
from servers import RedisServer
from shapes import OTHER_SHAPES, SHAPES

WAYS = "stock", "pybreaker", "ours"
#: The seconds after which a run is stopped, since endless retries may never end.
LIMIT = 200


class Shaped(Upstream):
    def __init__(self, shape):
        super().__init__()
        self.shape, self.start, self.lock = shape, None, threading.Lock()

    def answer(self, request):
        with self.lock:
            job = self.shape.jobs[int(request.path[1:])]
            status, retry_after = self.shape.call(time.time() - self.start, job)
        return status, {"Retry-After": str(retry_after)} if retry_after else {}


def meet(kind, way):
    shape = kind()
    with RedisServer() as redis, Shaped(shape) as upstream, Sink() as sink:
        names = {"WAY": way, "REDIS": redis.url, "DSN": sink.dsn}
        command = "celery -A rough_outage_app worker -c2 --without-mingle --without-gossip"
        options = {"cwd": Path(__file__).parent, "env": os.environ | names}
        with running([sys.executable, "-m", *command.split()], **options):
            store, app = redis.client(), Celery(broker=redis.url, set_as_current=False)
            app.send_task("ready")
            wait_for(lambda: store.get("ready"))
            upstream.start = start = time.time()
            for job in sorted(shape.jobs, key=lambda job: job.at):
                time.sleep(max(start + job.at - time.time(), 0))
                url = f"http://{job.host}:{upstream.server_port}/{job.number}"
                app.send_task(job.function, [url], task_id=str(job.number))
            while store.hlen("done") + store.hlen("dead") < len(shape.jobs):
                if time.time() > start + LIMIT:
                    break
                time.sleep(0.5)
            time.sleep(1)
            done, dead = (
                {int(number): float(at) - start for number, at in store.hgetall(key).items()}
                for key in ("done", "dead")
            )
            held = {int(number) for number in store.smembers("held")}
            return describe(shape, done, dead, held, len(sink.events))


def describe(shape, done, dead, held, events):
    left = len(shape.jobs) - len(done) - len(dead)
    end = f"{left} left" if left else f"{max([*done.values(), *dead.values()]):.0f} s"
    cell = f"{len(dead)} / {len(shape.calls):,} / {events} / {end}"
    sound = [job for job in shape.jobs if job.kind == "sound"]
    if len(sound) < len(shape.jobs):
        late = sum(done.get(job.number, LIMIT) > job.at + 10 for job in sound)
        cell += f"; {sum(job.number in held for job in sound)} held, {late} late"
    return cell


def shapes():
    chosen = os.environ.get("SHAPES", "").split()
    kinds = [each for each in SHAPES + OTHER_SHAPES if not chosen or each.__name__ in chosen]
    print("| Dead / calls / events / all ended | Stock | pybreaker | Ours |")
    with ThreadPoolExecutor(int(os.environ.get("AT_ONCE", 6))) as pool:  # they mostly wait
        rows = [(kind, [pool.submit(meet, kind, way) for way in WAYS]) for kind in kinds]
        for kind, cells in rows:
            print(f"| {kind.title} | {' | '.join(cell.result() for cell in cells)} |", flush=True)
