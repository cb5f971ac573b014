"""Every benchmark, or the parts that are named. Run it with `make benchmark PARTS="..."`."""

import platform
import sys

import adapters
import calls
import floods
import held
import outages
import rough_outages
import sentry_sdk
import workers

PARTS = [
    *(calls.hiding, calls.success, calls.retrying, calls.matching, calls.importing),
    *(floods.ledgers, floods.soak, workers.outage, workers.throughput, adapters.overhead),
    *(outages.holding, outages.waiting, held.held, rough_outages.shapes),
]

if __name__ == "__main__":
    parts = {part.__name__: part for part in PARTS}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"No such part: {min(unknown)}. Choose from: {' '.join(parts)}")
    print(f"Python {platform.python_version()}, sentry-sdk {sentry_sdk.VERSION}")
    for name in sys.argv[1:] or parts:
        parts[name]()
