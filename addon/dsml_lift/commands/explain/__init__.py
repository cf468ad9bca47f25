"""`dsml-lift explain`: `paste` says what the input is, `reading` runs it, and `command` prints the result."""
