"""All that `dsml-lift serve` alone needs: the command, its addon and its metrics."""
