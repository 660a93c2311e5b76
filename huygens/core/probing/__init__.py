"""Sends and receives probes, and matches the two timestamps of each."""
