"""The file for `mitmproxy -s`. Users put its path in their settings, so it must not move."""
