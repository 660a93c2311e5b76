"""What a daemon does for the hosts that report to it. It keeps soft state only."""
