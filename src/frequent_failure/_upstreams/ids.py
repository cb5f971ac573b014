"""An id for a call that has no runner, so that its retries count as one job in any process."""

import re
import reprlib
import zlib
from collections.abc import Mapping
from typing import Any


class _Summary(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother, self.maxlong = 4, 500, 500, 100
        self.maxtuple = self.maxlist = self.maxdict = 12

    def repr_instance(self, x: Any, level: int) -> str:
        """By its fields where it has any, since its own `repr` may query a database."""
        if fields := getattr(x, "__dict__", None):
            return self.repr1(dict(fields), level)
        return re.sub(r" at 0x\w+", "", super().repr_instance(x, level))


def id_of_a_plain_call(function: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    summary = _Summary().repr((function, args, dict(kwargs)))
    return f"{zlib.crc32(summary.encode(errors='replace')):08x}"
