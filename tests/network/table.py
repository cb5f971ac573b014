"""The whole fault table."""

import driver_faults  # noqa: F401
import server_faults  # noqa: F401
import set_up_faults  # noqa: F401
from faults import CASES

CASES.sort(key=lambda case: case[:2])
