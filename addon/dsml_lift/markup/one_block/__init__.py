"""Reads one run of tags and the values between them into calls, or refuses it."""
