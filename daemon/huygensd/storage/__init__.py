"""The daemon's files."""
