"""What a host does for the others when they report to it."""
