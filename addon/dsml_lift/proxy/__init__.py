"""The mitmproxy addon: its hooks, the live stream, the record in a flow, the view and the commands."""
