"""Shapes of outage, for the simulated tests and for the benchmark on real workers.

Each says when its jobs arrive, and how the upstream answers a call at some second.
"""

import random
from collections import deque
from typing import NamedTuple


class Job(NamedTuple):
    number: int
    at: float
    #: "sound", "poison", or one that a shape treats in its own way.
    kind: str = "sound"
    #: Which of two functions it is.
    function: str = "job"
    host: str = "127.0.0.1"


class Answer(NamedTuple):
    status: int
    retry_after: int = 0


OK, DOWN, CACHED = Answer(200), Answer(503), Answer(204)


def arrive(count, over=0, start=0, **options):
    return [Job(0, start + over * number / count, **options) for number in range(count)]


class Shape:
    """`title` is its row in the benchmark."""

    def __init__(self, seed=0):
        self.random, self.calls, self.recent = random.Random(seed), [], deque()
        self.jobs = [job._replace(number=n) for n, job in enumerate(self.arrivals())]

    def call(self, now, job):
        answer = DOWN if job.kind == "poison" else self.answer(now, job)
        if answer != CACHED:
            self.calls.append((now, job, answer))
        return answer

    def in_the_last_second(self, now):
        while self.recent and self.recent[0] <= now - 1:
            self.recent.popleft()
        return len(self.recent)


class OddSuccess(Shape):
    title = "12 jobs; down 60 s, one call succeeds, down 40 s more"
    is_spent = False

    def arrivals(self):
        return arrive(12)

    def answer(self, now, job):
        if now >= 60 and not self.is_spent:
            self.is_spent = True
            return OK
        return DOWN if now < 100 else OK


class Trickle(Shape):
    title = "One job every 10 s, down 80 s"

    def arrivals(self):
        return arrive(9, over=90)

    def answer(self, now, job):
        return DOWN if now < 80 else OK


class Flapping(Shape):
    title = "120 jobs; down 5 s and up 3 s, over and over"

    def arrivals(self):
        return arrive(120, over=60)

    def answer(self, now, job):
        return DOWN if now % 8 < 5 else OK


class Half(Flapping):
    title = "120 jobs; half of all calls fail"

    def answer(self, now, job):
        return self.random.choice([OK, DOWN])


class Cache(Shape):
    title = "150 jobs; down 60 s, and one run in six returns from a cache"

    def arrivals(self):
        return arrive(150, over=60)

    def answer(self, now, job):
        if self.random.random() < 1 / 6:
            return CACHED
        return DOWN if now < 60 else OK


class RateLimit(Shape):
    title = "300 jobs meet a limit of 5 calls a second, a bare 429"
    refusal = Answer(429)

    def arrivals(self):
        return arrive(300)

    def answer(self, now, job):
        if self.in_the_last_second(now) >= 5:
            return self.refusal
        self.recent.append(now)
        return OK


class PoliteRateLimit(RateLimit):
    title = "The same, with `Retry-After: 1`"
    refusal = Answer(429, 1)


class Fragile(Shape):
    title = "150 jobs; over 10 calls in a second knock it down for 8 s"
    back = 0

    def arrivals(self):
        return arrive(150)

    def answer(self, now, job):
        self.recent.append(now)
        if self.in_the_last_second(now) > 10:
            self.back = now + 8
        return DOWN if now < self.back else OK


class SomeLimited(Shape):
    title = "320 jobs; one in five gets `Retry-After: 20`"

    def arrivals(self):
        jobs = enumerate(arrive(320, over=32))
        return [job if n % 5 else job._replace(kind="limited") for n, job in jobs]

    def answer(self, now, job):
        return Answer(429, 20) if job.kind == "limited" and now < job.at + 20 else OK


class DeadEndpoint(Shape):
    title = "500 jobs for an endpoint that is dead for 105 s, and one every 5 s for a sound one"

    def arrivals(self):
        return arrive(500, kind="stuck") + arrive(20, over=100, start=3)

    def answer(self, now, job):
        return DOWN if job.kind == "stuck" and now < 105 else OK


class OwnDatabase(Shape):
    title = "60 jobs of one kind fail on our own database for 60 s, and 60 of another are fine"

    def arrivals(self):
        stuck = arrive(60, over=60, kind="stuck", host="localhost")
        return stuck + arrive(60, over=60, start=0.5, function="second")

    def answer(self, now, job):
        return DOWN if job.kind == "stuck" and now < 60 else OK


class Poison(Shape):
    title = "Three poison jobs among 60 healthy ones"

    def arrivals(self):
        return arrive(60, over=30) + arrive(3, start=2.2, kind="poison")

    def answer(self, now, job):
        return OK


class Clean(Shape):
    title = "A clean outage of 60 s, 600 jobs"

    def arrivals(self):
        return arrive(600, over=60)

    def answer(self, now, job):
        return DOWN if now < 60 else OK


SHAPES = [
    *(OddSuccess, Trickle, Flapping, Half, Cache, RateLimit, PoliteRateLimit, Fragile),
    *(SomeLimited, DeadEndpoint, OwnDatabase, Poison, Clean),
]


class TwoOutages(Shape):
    title = "200 jobs over 120 s; down from 10 to 45 s, and from 70 to 105 s"

    def arrivals(self):
        return arrive(200, over=120)

    def answer(self, now, job):
        return DOWN if 10 <= now % 60 < 45 and now < 120 else OK


class Brownout(Shape):
    title = "300 jobs; the share of calls that fail climbs to all in 40 s, and falls in 40 more"

    def arrivals(self):
        return arrive(300, over=90)

    def answer(self, now, job):
        return DOWN if self.random.random() < 1 - abs(now - 40) / 40 else OK


class Quota(Shape):
    title = "200 jobs; 50 calls in each 30 s, with `Retry-After` until the next"

    def arrivals(self):
        return arrive(200)

    def answer(self, now, job):
        self.recent.append(now // 30)
        return OK if self.recent.count(now // 30) <= 50 else Answer(429, int(31 - now % 30))


class SlowLimit(Shape):
    title = "80 jobs meet a limit of one call a second"

    def arrivals(self):
        return arrive(80)

    def answer(self, now, job):
        if self.in_the_last_second(now):
            return Answer(429)
        self.recent.append(now)
        return OK


class PoisonInAnOutage(Shape):
    title = "Three poison jobs among 200 healthy ones, and down for the first 40 s"

    def arrivals(self):
        return arrive(200, over=100) + arrive(3, over=30, kind="poison")

    def answer(self, now, job):
        return DOWN if now < 40 else OK


#: The policy was not designed for these, though `SlowLimit` and `PoisonInAnOutage` changed it.
OTHER_SHAPES = [TwoOutages, Brownout, Quota, SlowLimit, PoisonInAnOutage]
