"""The records that events hold in their fields. Import them from `events`."""

from msgspec import Struct

from glasshound.core.messages import Json, MediaKind


class Constraints(Struct, frozen=True, omit_defaults=True):
    """What a run's flags ask of its turns. None of it widens a permission, so a fork or a replay keeps it."""

    tools: tuple[str, ...] | None = None  # the only ones that the model may call
    deny: tuple[str, ...] = ()  # rules
    system_prompt: str = ""  # follows the agent's own
    output_schema: Json | None = None  # the JSON Schema that the reply must fit


class Invoked(Struct, frozen=True, omit_defaults=True):
    """The skill or Markdown command that a prompt was made from."""

    name: str  # `skill:NAME` or `command:NAME`
    arguments: str
    file: str
    deny: tuple[str, ...] = ()  # rules that hold for the turn

    @property
    def as_typed(self) -> str:
        return f"/{self.name.partition(':')[2]} {self.arguments}".strip()


class Share(Struct, frozen=True):
    source: str
    tokens: int


class MediaRun(Struct, frozen=True):
    """The tokens that one media file became. `start` and `end` are character offsets into the whole prompt."""

    kind: MediaKind
    name: str
    start: int
    end: int
    tokens: int


class CheckpointFile(Struct, frozen=True, omit_defaults=True):
    name: str
    size: int | None = None  # in bytes; absent where the file is not on this machine
    drafter: bool = False


class Alternative(Struct, frozen=True):
    text: str
    probability: float


class ReportedToken(Struct, frozen=True):
    """A token as a server reported it. `top` has the likeliest at its position, in order."""

    text: str  # empty while a character is still incomplete
    probability: float
    top: tuple[Alternative, ...]

    @property
    def place(self) -> int | None:
        """Its own index in `top`. The text cannot always tell, since it differs for part of a character."""
        tied = [index for index, other in enumerate(self.top) if other.probability == self.probability]
        return next((index for index in tied if self.top[index].text == self.text), tied[0] if tied else None)


class Candidate(Struct, frozen=True, omit_defaults=True):
    id: int
    text: str
    probability: float
    cut: bool = False  # top-k or top-p left it out of the draw


class Guess(Struct, frozen=True):
    """The token that a drafter proposed for this position."""

    id: int
    text: str
    kept: bool


class Usage(Struct, frozen=True, omit_defaults=True):
    """As the model reported it. `input_tokens` includes the cached ones, and `output_tokens` the thinking."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    thinking_tokens: int | None = None
