"""Chooses among the reference hosts, and steers mesh time toward UTC."""
