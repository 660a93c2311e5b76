"""Saves a job's checkpoints, and resumes from them."""
