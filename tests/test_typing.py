"""A decorated function keeps its signature for a type checker."""

from mypy import api

CODE = """
from datetime import timedelta
from typing_extensions import assert_type
import tenacity
from frequent_failure import discard_on, http_status, network, retry_on, transient

@transient
def bare(user_id: int) -> str: return ""

@retry_on(network, [OSError, "a.B"], wait=timedelta(1), on_give_up=lambda job, error: job.id)
@transient(KeyError, unless=http_status(404))
async def stacked(user_id: int, *, fresh: bool = False) -> str: return ""

@retry_on(OSError, wait=tenacity.wait_fixed(1))
def one_class(user_id: int) -> str: return ""

@retry_on(OSError, then="discard")
def optional(user_id: int) -> str: return ""

class Client:
    @discard_on(KeyError)
    def method(self, user_id: int) -> str: return ""

    @discard_on(KeyError)
    async def coroutine(self) -> str: return ""

async def main() -> None:
    assert_type(bare(1), str)
    assert_type(optional(1), str | None)
    assert_type(one_class(1), str)
    assert_type(await stacked(1, fresh=True), str)
    assert_type(Client().method(1), str | None)
    assert_type(await Client().coroutine(), str | None)

    # Strict mode fails on an ignore that is not needed.
    bare("1")  # type: ignore[arg-type]
    await stacked(1, stale=True)  # type: ignore[call-arg]
    Client().method()  # type: ignore[call-arg]
    retry_on(OSError, attempts="3")  # type: ignore[call-overload]
"""


def test_signatures_survive_decoration(tmp_path):
    out, _, status = api.run(["--config-file=", "--strict", f"--cache-dir={tmp_path}", "-c", CODE])
    assert status == 0, out
