"""Publishes mesh time, and carries it to the system clock."""
