"""Files for `mitmproxy -s`. They have a folder to themselves, because mitmproxy puts it on the import path."""
