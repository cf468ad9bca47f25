"""The protocols: how each one's request is read and its reply rewritten. Bytes in, bytes out, and no I/O."""
