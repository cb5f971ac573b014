"""A failure, and the wrapper and marks that carry it with its exception."""

from .wrapper import _restore  # noqa: F401  (pickles name it here)
