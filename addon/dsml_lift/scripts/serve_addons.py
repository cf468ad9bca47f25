"""The second script of the proxy that `dsml-lift serve` starts."""

from dsml_lift.commands.serve.served import SERVED

addons = [SERVED]
