"""Agents' session files, for `report` and `explain`: what each agent writes, and what we would have made of it."""
