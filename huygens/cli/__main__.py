"""Lets `python -m huygens.cli` run the huygens command."""

from huygens.cli.main import main

main()
