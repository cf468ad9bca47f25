"""The second script of the proxy that `dsml-lift serve` starts."""

from dsml_lift.proxy.chaining import CHAINING
from dsml_lift.proxy.served import SERVED

addons = [SERVED, CHAINING]
