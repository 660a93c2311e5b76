"""This host's mesh time, and its relation to the system clock."""
