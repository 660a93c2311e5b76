"""Starts a timescale on the leader, and continues it from one solution to the next."""
