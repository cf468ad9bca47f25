"""Measures of the reader on damage that knows nothing of it. `python -m tests.measure --help` lists them."""
