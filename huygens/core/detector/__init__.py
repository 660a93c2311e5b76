"""What each host finds wrong with its own links."""
