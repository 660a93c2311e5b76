"""A seeded world of oscillators and queues that drives the real core, faster than real time."""
