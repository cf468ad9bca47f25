"""All that `dsml-lift run` alone needs: finding the model hosts, and running an agent behind a proxy of its own."""
