"""mitmdump -s addon/dsml.py --listen-host 127.0.0.1"""

from dsml_lift.proxy.addon import DsmlLift

addons = [DsmlLift()]
