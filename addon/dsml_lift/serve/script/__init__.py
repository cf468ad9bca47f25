"""A file for `mitmproxy -s`. It has a folder to itself, because mitmproxy puts that on the import path."""
