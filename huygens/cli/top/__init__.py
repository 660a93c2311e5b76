"""`huygens top`."""
