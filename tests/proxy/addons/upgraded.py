"""Makes a private name that we need look missing, as after an upgrade."""

from dsml_lift.proxy import tap

tap._NAMES += ("layers.http:RenamedInAnUpgrade",)
