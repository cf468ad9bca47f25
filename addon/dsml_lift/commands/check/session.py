"""Sends the probes one after another, and stops where more of them would tell nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from dsml_lift.commands.check.endpoint import Endpoint
from dsml_lift.commands.check.judging import CameBack, Saved, Trial, judged
from dsml_lift.commands.check.obstacles import MAY_PASS, failure_of
from dsml_lift.commands.check.posting import Answer, send
from dsml_lift.commands.check.probes import Probe, probes_for
from dsml_lift.commands.check.requests import body_of
from dsml_lift.commands.check.servers import Server, server_shown_by
from dsml_lift.common.jsontext import write_bytes
from dsml_lift.common.printable import one_line
from dsml_lift.common.settings import Settings
from dsml_lift.exchange.exchange import Exchange

_FAILURES_IN_A_ROW = 3


@dataclass
class Check:
    endpoint: Endpoint
    model: str
    settings: Settings
    repeat: int
    max_tokens: int
    timeout: float
    trials: list[Trial] = field(default_factory=list)
    server: Server | None = None

    @property
    def round(self) -> list[tuple[Probe, bool]]:
        """Each probe, streamed and not."""
        return [(probe, streamed) for probe in probes_for(self.endpoint.protocol.name) for streamed in (True, False)]

    @property
    def planned(self) -> int:
        return len(self.round) * self.repeat

    def run(self, keep: Callable[[bytes, Answer], None] | None = None) -> Iterator[Trial]:
        """`keep` is given each request's body and its answer, with the credentials hidden."""
        for _ in range(self.repeat):
            for probe, streamed in self.round:
                body = write_bytes(body_of(probe, self.endpoint.protocol.name, self.model, streamed, self.max_tokens))
                answer = send(self.endpoint, body, self.timeout, self.settings.max_record)
                trial = self._trial(probe, streamed, body, answer)
                self.trials.append(trial)
                self.server = self.server or server_shown_by(answer, self.endpoint)
                if keep:
                    keep(body, self._with_secrets_hidden(answer, trial))
                yield trial
                if self.is_hopeless():
                    return

    def _trial(self, probe: Probe, streamed: bool, body: bytes, answer: Answer) -> Trial:
        protocol = self.endpoint.protocol
        exchange = Exchange(protocol, protocol.request(body, self.settings), can_ask=True)
        if trial := judged(probe, streamed, exchange, answer):
            trial.detail = one_line(self.endpoint.secrets.hidden_in_error(trial.detail))
            return trial
        obstacle, detail = failure_of(answer, exchange, self.endpoint)
        if obstacle == "parser-failed":  # The model did answer.
            saved = Saved.WOULD_ASK_AGAIN if self.settings.retries else Saved.NO
            return Trial(probe, streamed, CameBack.SPOILED_CALL, saved, detail, ["swallowed-call"])
        return Trial(probe, streamed, CameBack.NO_ANSWER, detail=detail, obstacle=obstacle)

    def is_hopeless(self) -> bool:
        """Whether more requests would only meet the last one's obstacle."""
        obstacles = [trial.obstacle for trial in self.trials[-_FAILURES_IN_A_ROW:] if trial.obstacle]
        if obstacles and len(self.trials) == 1:
            return obstacles[0] not in MAY_PASS
        return len(obstacles) == _FAILURES_IN_A_ROW and "refused" not in obstacles

    def _with_secrets_hidden(self, answer: Answer, trial: Trial) -> Answer:
        secrets = self.endpoint.secrets
        hidden = secrets.hidden_in_error if trial.report is None else secrets.hidden_in_reply
        body = hidden(answer.body.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if answer.headers.get("content-encoding", "identity") != "identity":  # A key can't be found in it.
            body = b""
        headers = {name: secrets.hidden_in_error(value) for name, value in answer.headers.items()}
        error = ConnectionError(trial.detail or "the connection broke") if answer.error else None
        return replace(answer, headers=headers, body=body, error=error)
