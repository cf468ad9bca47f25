"""One client request, from its first attempt to its last. This is the only way to run a turn.

An `Exchange` takes `events` and gives `actions`. It does no I/O, and owns every rule of time, size and asking again,
so that whoever drives it only moves bytes.
"""
