"""The circuit breaker behind `upstream=`. Its policy is pure: `history`, `circuit` and `waits`."""
