"""A Clos fabric of thousands of hosts, modelled as arrays, that reports to a real coordinator's code."""
