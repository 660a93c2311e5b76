"""Checks histories against a tolerance."""
