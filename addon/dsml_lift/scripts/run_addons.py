"""The second script of the proxy that `dsml-lift run` starts."""

from dsml_lift.commands.run.supervised import Supervised

addons = [Supervised()]
