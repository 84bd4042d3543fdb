"""Tools that a plugin writes for a pydantic-ai agent."""

from support.driving import drive, of, outcomes
from support.scripted import call, say

PLUGIN = '''
from pydantic import BaseModel
from pydantic_ai import BinaryContent, ModelRetry, RunContext, ToolReturn
from code_puppy.callbacks import register_callback
from code_puppy.messaging import emit_info

class Box(BaseModel):
    width: int
    height: int = 2

async def withdraw(context, definition):
    return None

def refuse_odd(context, n):
    if n % 2:
        raise ModelRetry("Give an even number.")

def register(agent):
    @agent.tool
    def area(context: RunContext, box: Box, times: int = 1) -> Box:
        """Scale a box.

        Args:
            times: The factor.
        """
        emit_info(context.tool_name)
        return Box(width=box.width * times, height=box.height * times)

    @agent.tool(name="halve", retries=2, args_validator=refuse_odd)
    async def other(context: RunContext, n: int) -> int:
        return n // 2

    @agent.tool_plain
    def chart() -> ToolReturn:
        return ToolReturn("Drawn.", content=[BinaryContent(b"x" * 9000, media_type="image/png")])

    @agent.tool
    def recall(context: RunContext) -> list:
        return list(reversed(context.messages))

    @agent.tool_plain(prepare=withdraw)
    def gone() -> str:
        return "ran"

register_callback("register_tools", lambda: [{"name": "shapes", "register_func": register}])
register_callback("register_agent_tools", lambda: ["shapes"])
'''


def turn(rig, *calls, mode="yes"):
    rig.write(rig.home / "plugins/shapes/register_callbacks.py", PLUGIN)
    return drive(rig, *calls, say("ok"), mode=mode)


def test_each_form_of_decorator_gives_a_tool(rig):
    events = turn(rig, call("area", box={"width": "3"}, times=2), call("halve", n=8), call("chart"))
    assert outcomes(events) == ["ok"] * 3 and rig.sent("tool")[:2] == ['{"width":6,"height":4}', "4"]
    assert "Drawn." in rig.sent("tool")[2] and "image/png data was left out" in rig.sent("tool")[2]
    assert [(event.plugin, event.text) for event in of(events, "plugin_message")] == [("shapes", "area")]
    spec = next(tool for tool in of(events, "instructions")[0].tools if tool.name == "area")
    assert (spec.description, spec.source) == ("Scale a box.", "plugin:shapes")
    assert set(spec.parameters["properties"]) == {"box", "times"}


def test_failures_are_observations(rig):
    events = turn(rig, call("area", box={"width": "wide"}), call("halve", n=3), call("gone"), call("recall"))
    assert outcomes(events) == ["invalid", "failed", "failed", "failed"]
    assert "does not have RunContext.messages" in rig.sent("tool")[3]
    assert "box.width" in rig.sent("tool")[0] and rig.sent("tool")[1] == "Give an even number."


def test_such_a_tool_needs_approval(rig):
    events = turn(rig, call("area", box={"width": 1}), mode="ask")
    assert outcomes(events) == ["refused"] and not of(events, "plugin_message")
