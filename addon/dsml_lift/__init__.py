"""Turns DeepSeek's leaked DSML markup into real tool calls. Only the names below are public."""

from dsml_lift.library.lift import Call, Result, lift
from dsml_lift.library.pump import Pump
from dsml_lift.library.transport import AsyncTransport, Transport

__all__ = ["AsyncTransport", "Call", "Pump", "Result", "Transport", "lift"]
