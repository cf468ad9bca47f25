"""What resolving a call changed, for the report."""

from dataclasses import dataclass, field

from dsml_lift.common.report_names import Recovery


@dataclass
class Changes:
    recoveries: set[Recovery] = field(default_factory=set)
    steps: list[str] = field(default_factory=list)

    def add(self, recovery: Recovery, step: str) -> None:
        self.recoveries.add(recovery)
        self.steps.append(step)
