"""What the decorators declare, and the pure decision on a failure."""
