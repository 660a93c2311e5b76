"""Puts several hosts' logs in one order."""
