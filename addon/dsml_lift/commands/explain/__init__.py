"""Reads a reply that somebody copied: undoes what a terminal or a log did to it, and guesses what is missing."""
