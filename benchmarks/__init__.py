"""Measurements that check the targets of docs/internals/benchmarks.md. They build on tests/support."""
