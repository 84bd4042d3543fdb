"""SmolVLM: named speakers, and pictures before their text. It was not trained to call tools, so it gets none."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from glasshound.core.events import Channel, Parsed
from glasshound.core.messages import ModelMessage, Sampling, ToolSpec
from glasshound.models.base import ModelRequest
from glasshound.models.local.families.base import Family, media_parts, system_parts, text_parts
from glasshound.models.local.prompt import Control, Generated, MediaSlot, Modalities, Modality, PromptPart, Text

if TYPE_CHECKING:
    from glasshound.models.local.families.processor import Processor

START, END, IMAGE, BOUND = "<|im_start|>", "<end_of_utterance>", "<image>", "<fake_token_around_image>"
CLOSE = (Control(END), Text("\n"))
# The checkpoint enlarges any picture to up to 17 tiles, and each takes seconds on a CPU.
MODALITIES: Modalities = {"image": Modality("vision_config", IMAGE, settings={"enlarge": False})}


def render(request: ModelRequest) -> Iterator[PromptPart]:
    yield Control(START)
    if request.system:
        yield from (Text("System: "), *system_parts(request), *CLOSE)
    for message in request.messages:
        match message:
            case ModelMessage(echo={"ids": ids}):
                yield from (Text("Assistant:"), Generated(ids), *CLOSE)
            case ModelMessage(reply=reply):
                yield from (Text("Assistant: "), Text(reply, "model"), *CLOSE)
            case _:
                media = media_parts(message, MODALITIES)
                speaker = "User:" if media and isinstance(media[0], MediaSlot) else "User: "
                yield from (Text(speaker), *media, *text_parts(message), *CLOSE)
    yield Text("Assistant:")


class ReplyParser:
    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._texts: list[str] = []

    def feed(self, text: str, special: bool) -> list[Channel]:
        if not special:
            self._texts.append(text)
        return ["reply"]

    def flush(self) -> list[Channel]:
        return []

    def result(self, cut: bool) -> Parsed:
        return Parsed("", "".join(self._texts).strip(), ())


def _processor() -> "type[Processor]":
    from glasshound.models.local.families.smolvlm.media import SmolVlmProcessor

    return SmolVlmProcessor


SMOLVLM = Family(
    key="smolvlm",
    name="SmolVLM",
    model_type="idefics3",
    control_tokens=frozenset({START, END, IMAGE, BOUND, "<global-img>", "<row_1_col_1>"}),
    stops=(END,),
    sampling=Sampling(temperature=0),
    render=render,
    parser=ReplyParser,
    modalities=MODALITIES,
    processor=_processor,
)
