"""The library that programs use to read mesh time and ask the daemon."""
