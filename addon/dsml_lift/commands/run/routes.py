"""Which hosts `dsml-lift run` reads, and which way leads to each. The command decides, and its proxy obeys."""

import re
from functools import cached_property

from pydantic import BaseModel

from dsml_lift.commands.launch.addresses import Host, address_pattern
from dsml_lift.commands.launch.outer_proxy import OuterProxy


class Routes(BaseModel):
    hosts: list[Host]
    outer: OuterProxy = OuterProxy()

    @cached_property
    def pattern(self) -> str:
        """Matches the `name:port` of a model host."""
        return address_pattern(self.hosts)

    def is_model_host(self, name: str, port: int) -> bool:
        return re.match(self.pattern, f"{name}:{port}", re.IGNORECASE) is not None
