"""All that `dsml-lift check` alone needs."""
