"""Undoes what a terminal, an agent or a log did to a reply before somebody copied it."""
