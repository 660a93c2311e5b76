"""Questions between hosts about delays, clocks and members."""
