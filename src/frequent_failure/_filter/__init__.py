"""Judges the events that the SDK makes: each is dropped, made to wait, or sent as it is."""
