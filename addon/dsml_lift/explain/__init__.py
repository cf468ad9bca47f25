"""All wording for people: what happened in a turn, why, and what to do about it."""
