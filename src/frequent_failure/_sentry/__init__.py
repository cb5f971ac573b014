"""Talks to the Sentry SDK."""
