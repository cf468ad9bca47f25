"""What `run` and `serve` share: starting mitmproxy, the user's own proxy and authorities, and counting turns."""
