"""The process that decides which worker holds which rank."""
