"""`huygens fabric` and `huygens trace`."""
