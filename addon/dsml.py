"""mitmdump -s addon/dsml.py"""

from dsml_lift.proxy.addon import DsmlLift

addons = [DsmlLift()]
