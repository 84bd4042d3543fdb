"""Asks a model of the catalog directly, keeping the conversation as a journal would."""

import asyncio
import json

import msgspec

from glasshound.core.events import Delta, ModelEnd, Parsed
from glasshound.core.files import home
from glasshound.core.messages import ModelMessage, PromptSection, Sampling, ToolMessage, ToolSpec, UserMessage
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.models.base import ModelRequest
from glasshound.models.catalog import Catalog

PNG = b"\x89PNG\r\n\x1a\n not much of a picture"
SYSTEM = [PromptSection("agent:test", "Be brief.")]
TOOLS = [ToolSpec("look", "Look at a path.", {"type": "object", "properties": {"path": {"type": "string"}}})]


def catalog_of(**entries):
    home().mkdir(parents=True, exist_ok=True)
    (home() / "extra_models.json").write_text(json.dumps(entries))
    return Catalog()


class Talk:
    def __init__(self, name="m", **entries):
        self.secrets = Secrets()
        self.model = catalog_of(**entries).open(name, Settings(), self.secrets)
        self.messages = [UserMessage("Begin.")]
        self.events = []
        self.runner = asyncio.Runner()

    def request(self, tools=TOOLS, logprobs="off", **sampling):
        messages = list(self.messages)
        return ModelRequest(SYSTEM, messages, tools, Sampling(**sampling), lambda digest: PNG, logprobs=logprobs)

    def prepare(self):
        self.runner.run(self.model.prepare(self.events.append))
        return self.model

    def step(self, **options):
        """One request. Each call is then answered; a plain reply is followed by another prompt."""

        async def listen():
            async for event in self.model.stream(self.request(**options)):
                self.events.append(event)

        self.events = []
        self.runner.run(listen())
        parsed = msgspec.json.decode(msgspec.json.encode(self.events[-1]), type=Parsed)
        self.messages.append(ModelMessage(parsed.reply, parsed.thinking, parsed.calls, parsed.author, parsed.echo))
        self.messages += [ToolMessage(call.id, call.name, "Seen.") for call in parsed.calls] or [UserMessage("Go on.")]
        return parsed

    @property
    def end(self):
        return next(event for event in self.events if isinstance(event, ModelEnd))

    def streamed(self, channel):
        return "".join(event.text for event in self.events if isinstance(event, Delta) and event.channel == channel)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.runner.run(self.model.close())
        self.runner.close()
