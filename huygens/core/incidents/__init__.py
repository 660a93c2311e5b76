"""Turns health reports into incidents on the leader, and copies them to every host."""
