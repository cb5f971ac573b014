"""The wrapper around a transient error, which is also an instance of that error's class."""

from functools import lru_cache
from typing import Any
lazy from dis import get_instructions

from .._base.text import message_of, traceback_of
from .._base.time_limits import suppress_faults
from .failure import UNDECIDED, Failure, State
from .marks import failure_of, mark, own_attributes
lazy from .copies import Parts, put_together, take_apart, without_init


class CauseAsText(Exception):
    """Stands in for a cause that stayed behind in another process, or that Sentry cannot read."""


class FrequentFailureError(Exception):
    """A transient error after which the job should run again. `__cause__` is the original.

    It is also an instance of the original's class, and has its attributes.
    """

    __module__ = "frequent_failure"

    #: The seconds that `retry_on` would wait before the next try.
    retry_in: float | None = None


# All that a wrapper does not take from its cause.
_OWN = frozenset(
    {
        *("__cause__", "__context__", "__suppress_context__", "__traceback__", "with_traceback"),
        *("__reduce__", "__reduce_ex__", "__setstate__", "__deepcopy__", "retry_in"),
    }
)
_GROUP_METHODS = frozenset({"derive", "split", "subgroup"})


class _Proxy(FrequentFailureError):
    """Comes before the cause's class among a wrapper's bases, and so overrides what that defines.

    `__class__` is the cause's too, for the filters that go by its name, as Temporal's does.
    """

    __copy__ = __deepcopy__ = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.__bases__[1](*args, **kwargs)  # for `raise type(error)("more detail")`

    def __init_subclass__(cls) -> None:
        """Skip the hook of the cause's class, which may add each subclass to a registry. But if all
        that it can do is raise, the class refuses subclasses, and we respect that."""
        hook = super().__init_subclass__
        steps = get_instructions(hook) if hasattr(hook, "__code__") else None
        if steps and not any(step.opname.startswith("RETURN") for step in steps):
            hook()

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN or (name in _GROUP_METHODS and issubclass(type(self), BaseExceptionGroup)):
            return object.__getattribute__(self, name)
        return getattr(unwrap(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _OWN:
            BaseException.__setattr__(self, name, value)
        else:
            setattr(unwrap(self), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(unwrap(self), name)

    def __del__(self) -> None:
        """What the cause holds open is the cause's to close."""

    def __str__(self) -> str:
        return str(own_attributes(self)["text"])

    __repr__ = __str__

    def derive(self, members: Any) -> BaseException:
        """`except*` splits a group with this. Its parts stay as quiet as the whole."""
        part = unwrap(self).derive(members)  # type: ignore[attr-defined]
        part.__cause__, part.__context__ = unwrap(self).__cause__, unwrap(self).__context__
        return _wrapped(part, failure_of(self), self.retry_in)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return self.__reduce__()

    def __reduce__(self) -> tuple[Any, ...]:
        original, failure = unwrap(self), failure_of(self)
        earlier = original.__cause__
        text = str(earlier) if isinstance(earlier, CauseAsText) else traceback_of(original)
        facts = failure and (
            (failure.job, failure.cause, failure.attempt, failure.state not in UNDECIDED)
        )
        # Result backends hold this form, and workers of other versions read it.
        arguments = FrequentFailureError, str(self), (text, take_apart(original)), facts
        return _restore, arguments, {"retry_in": self.retry_in}

    def __setstate__(self, state: Any) -> None:
        own_attributes(self).update(state)


@lru_cache(maxsize=1024)
def _class_for(kind: type) -> type | None:
    with suppress_faults():  # it may refuse subclasses
        return type("FrequentFailureError", (_Proxy, kind), {"__module__": "frequent_failure"})
    return None


def wrap(failure: Failure, retry_in: float | None = None) -> BaseException:
    """The wrapper, or else the original, marked with `failure`."""
    return _wrapped(failure.error, failure, retry_in)


def _wrapped(
    cause: Any, failure: Failure | None, retry_in: float | None, text: str = ""
) -> BaseException:
    wrapper: BaseException = cause
    base: Any = type(cause)
    if not isinstance(cause, FrequentFailureError) and (kind := _class_for(base)):
        text = text or f"FrequentFailureError({base.__name__}) - {message_of(cause)}"
        with suppress_faults():  # a class from C may insist on its own `__new__`
            members = cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
            wrapper = without_init(kind, text, members)
            wait = getattr(cause, "retry_in", None) if retry_in is None else retry_in
            own_attributes(wrapper).update(original=cause, text=text, retry_in=wait)
            wrapper.__cause__, wrapper.__traceback__ = cause, cause.__traceback__
    mark(wrapper, failure)
    return wrapper


def unwrap(error: BaseException) -> BaseException:
    """The original inside a wrapper, or else the error itself."""
    return own_attributes(error)["original"] if isinstance(error, _Proxy) else error


def unwrap_with_traceback(error: BaseException) -> BaseException:
    """As `unwrap`, and the original gains the frames that its wrapper has passed through."""
    return unwrap(error).with_traceback(error.__traceback__)


def _restore(
    kind: type[FrequentFailureError],
    text: str,
    cause: tuple[str, Any] | str | None,
    facts: tuple[str, str, int, bool] | None,
) -> BaseException:
    traceback, parts = cause if isinstance(cause, tuple) else (cause, None)
    original = put_together(Parts(*parts)) if parts else kind(text)
    failure = None
    if facts is not None:
        job, name, attempt, is_decided = facts
        state = State.HIDDEN if is_decided else State.LEFT_TO_CALLER
        failure = Failure(original, job, cause=name, attempt=attempt, state=state)
    wrapper = _wrapped(original, failure, None, text)
    for error in (original, wrapper) if traceback else ():
        BaseException.__setattr__(error, "__cause__", CauseAsText(traceback))
    return wrapper


_restore.__module__ = "frequent_failure._error"
