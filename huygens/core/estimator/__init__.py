"""Turns one link's timestamps into the offset between its two oscillators."""
