"""Lets `python -m huygens.cli` stand for the huygens command."""

from huygens.cli.main import main

main()
