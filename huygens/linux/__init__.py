"""Sockets, clocks and the shared page: the only importer of the C extension."""
