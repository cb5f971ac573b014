"""What kind of error this is: listed, transient at its root, or a runner's control flow."""
