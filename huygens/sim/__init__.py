"""A seeded simulation of oscillators and queues that runs the real core, faster than real time."""
