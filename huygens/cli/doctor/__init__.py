"""`huygens doctor`."""
