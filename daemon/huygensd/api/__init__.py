"""What the daemon serves: the JSON API, admin commands and metrics."""
