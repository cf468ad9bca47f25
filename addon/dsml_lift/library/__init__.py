"""What Python programs call: thin shells on exchange.py. docs/library.md is their manual."""
