"""All that `dsml-lift report` alone needs: reading saved turns, and summing them up."""
