"""Benchmarks, the kill test, and the generated parts of docs/."""
