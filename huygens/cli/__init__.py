"""The huygens command."""
