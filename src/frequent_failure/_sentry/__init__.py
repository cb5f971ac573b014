"""What we send to Sentry ourselves: reports, and fewer of them in a flood."""
