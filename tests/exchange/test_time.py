"""Every rule of time, on an exchange with a clock that the test sets."""

import json
import time
from email.utils import formatdate

import pytest

from dsml_lift.common.settings import settings_from
from dsml_lift.exchange.actions import Ask, Close, Done, Pause, Send, SendWhole, Start, WakeIn
from dsml_lift.exchange.at_once import handled
from dsml_lift.exchange.events import Data, Drop, End, HangUp, Headers, Tick
from dsml_lift.exchange.exchange import Exchange
from dsml_lift.wire.protocols import PROTOCOLS
from tests.support.asking import runs
from tests.support.cases import CASES, LEAK, LS
from tests.support.reading import read
from tests.support.replies import body_for, stream_for
from tests.support.wire import request_for

DEAD = CASES["value-never-closed-on-stop"]
STREAM = Headers(200, {"content-type": "text/event-stream"})


class Scene:
    """Keeps every action with its time."""

    def __init__(self, protocol="chat", stream=True, **options):
        self.protocol, self.now, self.log = protocol, 0, []
        kind = PROTOCOLS[protocol]
        request = kind.request(json.dumps(request_for(DEAD, protocol, stream)).encode(), settings_from(options))
        self.exchange = Exchange(kind, request, can_ask=True, clock=lambda: self.now)
        self.give(Tick())

    def give(self, *events):
        self.log += [(self.now, action) for action in handled(self.exchange, *events)]

    def stream(self, case, end=None):
        self.give(STREAM, *map(Data, stream_for(case, self.protocol)[:end]))

    def wait(self, seconds):
        """Ticks only when the exchange asked for it."""
        until = self.now + seconds
        while not self.all(Close):
            asked_at, timer = [(at, action) for at, action in self.log if isinstance(action, WakeIn)][-1]
            if asked_at + timer.seconds > until:
                break
            self.now = asked_at + timer.seconds
            self.give(Tick())
        self.now = until

    def all(self, kind):
        return [action for _, action in self.log if isinstance(action, kind)]

    def times_of(self, kind):
        return [round(at, 1) for at, action in self.log if isinstance(action, kind)]

    @property
    def sent(self):
        return b"".join(action.data for action in self.all(Send))

    @property
    def report(self):
        (done,) = self.all(Done)
        return done.report


def test_a_client_that_waits_gets_a_sign_every_few_seconds(any_protocol):
    scene = Scene(any_protocol)
    scene.stream(LEAK, 15)
    scene.wait(10)
    assert [at for at in scene.times_of(Send) if at] == [3, 6, 9]


def test_signs_can_be_turned_off():
    scene = Scene(keepalive=0)
    scene.stream(LEAK, 15)
    scene.wait(100)
    assert set(scene.times_of(Send)) == {0}


def test_at_the_deadline_held_text_goes_out_and_an_error_names_the_option(any_protocol):
    scene, events = Scene(any_protocol, deadline=5, keepalive=0), stream_for(LEAK, any_protocol)
    scene.stream(LEAK, 15)
    scene.wait(4)
    scene.give(Data(events[15][:20]))
    scene.wait(60)
    assert scene.sent.startswith(b"".join(events[:15]))
    assert "dsml_deadline=5 seconds" in read(scene.sent, any_protocol).error
    assert (scene.times_of(Close), scene.all(Close), scene.all(Ask)) == ([9], [Close()], [])


def test_the_deadline_before_any_reply_is_an_error_with_a_status(any_protocol):
    scene = Scene(any_protocol, deadline=20)
    scene.wait(60)
    (answer,) = scene.all(SendWhole)
    assert (answer.head.status, scene.times_of(SendWhole), scene.report.outcome) == (504, [20], "unrecovered")
    assert "dsml_deadline=20" in read(answer.body, any_protocol).error


def test_the_deadline_in_a_later_attempt_gives_the_first_reply(any_protocol):
    scene = Scene(any_protocol, deadline=5, keepalive=0)
    scene.stream(DEAD)
    scene.wait(60)
    assert (scene.sent, scene.all(Close)) == (b"".join(stream_for(DEAD, any_protocol)), [Close()])
    assert "dsml_deadline" in scene.report.attempts[1].failure


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(("asked", "waited"), [("7", 7), ("0.5", 0.5), ("900", 20), ("", 1), ("soon", 1), ("-3", 1)])
def test_a_busy_upstream_is_waited_for_and_the_client_kept_alive(status, asked, waited):
    scene = Scene()
    scene.stream(DEAD)
    scene.wait(1)
    scene.give(Headers(status, {"Retry-After": asked}), Data(b"{}"), End())
    scene.wait(21)
    scene.stream(runs("ls"))
    assert scene.times_of(Ask) == [0, 1 + waited]
    assert {3, 6, 9, 12, 15, 18, 21} <= set(scene.times_of(Send))
    assert read(scene.sent, "chat").calls == [LS]


@pytest.mark.parametrize(("offset", "waited"), [(-60, 0), (3600, 20)])
def test_retry_after_may_be_a_date(offset, waited):
    scene = Scene()
    scene.stream(DEAD)
    scene.wait(1)
    scene.give(Headers(429, {"retry-after": formatdate(time.time() + offset, usegmt=True)}), End())
    assert scene.all(Pause)[-1] == Pause(waited)


def test_a_body_that_never_ends_is_not_waited_for_long():
    scene = Scene()
    scene.stream(LEAK)
    scene.wait(60)
    assert (scene.times_of(Done), scene.times_of(Close), scene.all(Close)) == ([0], [2], [Close()])


def test_an_unstreamed_reply_keeps_its_length_until_asking_again_takes_long(protocol):
    scene, body = Scene(protocol, stream=False), body_for(DEAD, protocol)
    scene.give(Headers(200, {"content-length": str(len(body))}), Data(body[:9]))
    scene.wait(10)
    scene.give(Data(body[9:]), End())
    scene.wait(7)
    scene.give(Headers(200, {}), Data(body_for(runs("ls"), protocol)), End())
    assert (scene.times_of(Start), scene.sent) == ([12], b"\n\n" + body_for(runs("ls"), protocol))


@pytest.mark.parametrize(("waited", "requests"), [(0, 0), (1, 1)])
def test_nobody_is_asked_for_a_client_that_has_gone(waited, requests):
    scene = Scene()
    scene.stream(DEAD)
    scene.wait(waited)
    scene.give(HangUp())
    scene.wait(60)
    assert (len(scene.all(Ask)), scene.report.delivery, scene.report.outcome) == (requests, "broken", "interrupted")


@pytest.mark.parametrize("end", [HangUp(), Drop("reset")])
def test_a_connection_that_ends_after_the_last_event_is_no_failure(end):
    scene = Scene()
    scene.stream(LEAK)
    scene.give(end)
    assert (scene.report.delivery, scene.all(Close)) == ("sent", [Close()])


def test_a_first_reply_that_breaks_off_is_not_ended_well():
    scene = Scene()
    scene.stream(LEAK, 15)
    scene.give(Drop("reset"))
    assert (scene.sent, scene.all(Close)) == (b"".join(stream_for(LEAK, "chat")[:15]), [Close("reset")])
