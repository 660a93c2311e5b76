"""Follows the host: its names, NICs, keys, configuration, log and service manager."""
