"""The command dsml-lift: a thin layer over mitmproxy."""
