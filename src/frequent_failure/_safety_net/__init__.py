"""For calls with no known runner, and for helpers. Nothing else would retry or report these."""
