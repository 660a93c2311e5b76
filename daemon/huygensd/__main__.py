"""Lets `python -m huygensd` start the daemon."""

from huygensd.main import main

main()
