"""Measures of the reader on damage, and of the proxy on a real model. `python -m tests.measure --help` lists them."""
