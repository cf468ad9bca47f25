"""The script of an installed package, whose path `dsml-lift script` prints."""

from dsml_lift.proxy.addon import DsmlLift

addons = [DsmlLift()]
