"""Commands that a front end sends to a running turn, directly or, from another process, through the journal."""

from msgspec import Struct

from glasshound.core.settings import Mode


class Stop(Struct, tag="stop"):
    pass


class Decide(Struct, tag="decide"):
    """Answers an approval_request."""

    call_id: str
    allow: bool
    always: bool = False
    reason: str | None = None


class Steer(Struct, tag="steer"):
    text: str


class Answer(Struct, tag="answer"):
    """For each question, the labels chosen or the text typed. None means that the user declined."""

    call_id: str
    answers: list[list[str]] | None


class SetMode(Struct, tag="set_mode"):
    mode: Mode


TurnCommand = Stop | Decide | Steer | Answer | SetMode
