"""Puts several hosts' packet captures on one clock."""
