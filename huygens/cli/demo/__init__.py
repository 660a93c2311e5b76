"""`huygens demo`: five real daemons on loopback, scored against the clock that they cannot see."""
