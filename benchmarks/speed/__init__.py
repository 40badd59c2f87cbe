"""Time and memory. The `test_*` modules run under pytest-benchmark, the others as scripts."""
