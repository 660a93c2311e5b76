"""The algorithms and the protocol: no I/O, no clock, no randomness of their own."""
