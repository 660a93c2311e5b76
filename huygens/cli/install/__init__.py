"""`huygens install` and `huygens uninstall`."""
