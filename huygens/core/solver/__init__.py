"""Turns all links' offsets into a correction and a bound for every host."""
