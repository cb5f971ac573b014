"""Times rivals in turns within one run, so that the machine's moods fall on all alike."""

import statistics
import time

import psutil

ROUNDS = 15


def race(rivals, seconds=0.03):
    """`rivals` maps a name to a function, or to (set-up, function). Returns median µs a call."""
    rivals = {name: r if isinstance(r, tuple) else (lambda: None, r) for name, r in rivals.items()}
    calls, times = dict.fromkeys(rivals, 1), {name: [] for name in rivals}
    for _ in range(ROUNDS + 3):
        for name, (set_up, function) in rivals.items():
            set_up()
            started = time.perf_counter()
            for _ in range(calls[name]):
                function()
            each = (time.perf_counter() - started) / calls[name]
            times[name].append(each * 1e6)
            calls[name] = max(1, int(seconds / each))
    return {name: statistics.median(taken[3:]) for name, taken in times.items()}


def cpu_of(worker):
    """The seconds that it has used, with its children, living or not."""
    parent = psutil.Process(worker.pid)
    total = 0
    for process in (parent, *parent.children(recursive=True)):
        try:
            total += sum(process.cpu_times()[:4])
        except psutil.NoSuchProcess:  # its parent has that time by the next reading
            continue
    return total


def show(work, ours, peer=None, theirs=None, unit="µs"):
    against = f"{peer}: {theirs:,.2f} {unit}, {theirs / ours:.2f}x ours" if peer else ""
    print(f"{work:58}{ours:12,.2f} {unit:3} {against}", flush=True)
