"""The second script of the proxy that `dsml-lift serve` starts."""

from dsml_lift.commands.serve.chaining import CHAINING
from dsml_lift.commands.serve.counting import SERVED

addons = [SERVED, CHAINING]
