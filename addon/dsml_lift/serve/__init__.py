"""All that `dsml-lift serve` alone needs: going on through the user's proxy, totals and metrics."""
