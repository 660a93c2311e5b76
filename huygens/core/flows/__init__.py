"""A host's work on equal-cost routes: it probes many, traces them, and picks one for the clock."""
