import asyncio
from dataclasses import replace

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.settings import Settings
from glasshound.tools.context import ToolContext
from glasshound.tools.registry import BUILT_IN_TOOLS


class Bench:
    """A real project and one event loop, which remembers what was seen as a session does."""

    key = "sk-test-0123456789abcdefs"

    def __init__(self, root, runner):
        self.folder, self.run, self.live = root / "project", runner.run, []
        self.folder.mkdir()
        self.ctx = ToolContext(self.folder, root / "spill", Settings(language="en"), show_output=self.live.append)
        self.ctx.secrets.add([self.key])

    def set(self, **settings):
        self.ctx = replace(self.ctx, settings=Settings(**{"language": "en", **settings}))

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def start(self, name, **arguments):
        return BUILT_IN_TOOLS[name].run(self.ctx, BUILT_IN_TOOLS[name].validate(arguments))

    def __call__(self, name, **arguments):
        observation = self.run(self.start(name, **arguments))
        self.ctx.seen.update(observation.seen)
        return observation

    def preview(self, name, **arguments):
        return BUILT_IN_TOOLS[name].preview(self.ctx, **BUILT_IN_TOOLS[name].validate(arguments))

    def refusal(self, name, **arguments):
        with pytest.raises(GlasshoundError) as raised:
            self(name, **arguments)
        assert raised.value.worded("zh-TW") != str(raised.value)
        return str(raised.value)

    def close(self):
        self.run(self.ctx.state.closing.aclose())


@pytest.fixture
def bench(tmp_path):
    with asyncio.Runner() as runner:
        bench = Bench(tmp_path.resolve(), runner)
        yield bench
        bench.close()
