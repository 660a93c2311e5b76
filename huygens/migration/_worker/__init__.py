"""A training process's part in its job: membership, steps and recovery."""
