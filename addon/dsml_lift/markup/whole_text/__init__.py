"""Reads a finished text: which form its calls have, and what the text around each block says of it."""
