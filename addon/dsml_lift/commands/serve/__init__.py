"""All that `dsml-lift serve` alone needs: starting the proxy, going on through the user's own, totals and metrics."""
