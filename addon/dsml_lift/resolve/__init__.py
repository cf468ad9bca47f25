"""A raw call and the offered tools in, a call and the reason for each change out."""
