"""The policy for one turn of the model, and its report. Knows no wire format or proxy."""
