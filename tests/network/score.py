"""Scores `network` on the whole fault table, beside the usual hand-written lists."""

import logging
from collections import Counter

from clients import CLIENTS
from table import CASES

from frequent_failure import network

LISTED = {name.split()[0] for name, (_, narrow, _) in CLIENTS.items() if narrow}


def score():
    logging.disable()
    totals = Counter()
    for case in CASES:
        error, (_, narrow, broad) = case.error(), CLIENTS[case.client]
        verdicts = network.matches(error), isinstance(error, narrow), isinstance(error, broad)
        for group in (case.client.split()[0], "all"):
            totals[group, case.transient, "cases"] += 1
            for column, verdict in enumerate(verdicts):
                totals[group, case.transient, column] += verdict != case.transient
    print("| Client | Permanent / transient faults | `network` | Narrow list | Broad list |")
    print("| --- | --- | --- | --- | --- |")
    for group in [
        *dict.fromkeys(name.split()[0] for name in CLIENTS if any(c.client == name for c in CASES)),
        "all",
    ]:
        columns = ["cases", 0] + [1, 2] * (group in LISTED)
        cells = [f"{totals[group, False, c]} / {totals[group, True, c]}" for c in columns]
        print(f"| {group} | {' | '.join(cells)} |{' |' * (4 - len(cells))}")


if __name__ == "__main__":
    score()
