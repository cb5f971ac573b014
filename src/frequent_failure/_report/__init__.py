"""What follows a decision: the log line, the counts, and what reaches Sentry."""
