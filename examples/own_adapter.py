"""A whole adapter, for a job runner that is small enough to stand beside it."""

import heapq
import time
from dataclasses import dataclass, field

from frequent_failure import retry_on
from frequent_failure.runners import Run, supervise


@dataclass(order=True)
class Message:
    due: float
    name: str = field(compare=False)
    args: tuple = field(compare=False)
    runs: int = 0
    retries_left: int = 2


class Runner:
    """Runs a failed job again at once, while it has retries left."""

    def __init__(self, *functions):
        self.functions, self.queue, self.message = {f.__name__: f for f in functions}, [], None

    def work(self):
        while self.queue:
            self.message = message = heapq.heappop(self.queue)
            time.sleep(max(message.due - time.time(), 0))
            message.runs += 1
            try:
                self.functions[message.name](*message.args)
            except Exception as error:
                print(f"run {message.runs}: {type(error).__name__}")
                if message.retries_left:
                    message.retries_left -= 1
                    heapq.heappush(self.queue, message)


class MessageRun(Run):
    def __init__(self, function, message):
        super().__init__(function, message.name, None, message.args, {})
        self.message = message

    def count(self):
        return self.message.runs

    def retry(self, error, wait, queue):
        self.message.retries_left = max(self.message.retries_left, 1)
        self.message.due = time.time() + wait
        return error

    def leave(self, error, ask):
        return error if self.message.retries_left else None

    def stop(self, error):
        self.message.retries_left = 0


def install(runner):
    def supervised(function):
        return supervise(function, lambda *args: MessageRun(function, runner.message))

    runner.functions = {name: supervised(f) for name, f in runner.functions.items()}


@retry_on(attempts=4, wait=0.1)
def fetch_picture(user_id):
    raise ConnectionRefusedError


if __name__ == "__main__":
    runner = Runner(fetch_picture)
    install(runner)
    runner.queue.append(Message(0, "fetch_picture", (42,)))
    runner.work()
