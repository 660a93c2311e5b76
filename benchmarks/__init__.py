"""Measurements that judge the targets of docs/benchmarks.md. They build on tests/support."""
