"""Text in, prose and raw calls out. Knows no schema, wire format or proxy."""
