"""A pickled `FrequentFailureError` names its maker here. Result backends hold such pickles."""

from ._core.wrapper import _restore  # noqa: F401
