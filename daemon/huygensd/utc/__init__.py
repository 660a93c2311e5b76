"""What NTP daemons and `reference_error` prove of a reference's clock. Nothing here does I/O."""
