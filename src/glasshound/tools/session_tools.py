"""Tools that go through the engine (`ctx.host`): questions, to-do lists, images, models and sub-agents."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home
from glasshound.tools.base import Observation, tool
from glasshound.tools.context import SubAgentTask, ToolContext

_SessionId = Annotated[str | None, "To continue an earlier one"]


class Option(Struct):
    label: str
    description: str = ""


class UserQuestion(Struct):
    question: str
    options: Annotated[list[Option], Meta(min_length=2, max_length=6)]
    header: str = ""
    multi_select: bool = False


class Todo(Struct):
    text: str
    status: Literal["pending", "doing", "done"] = "pending"


@tool("none")
async def ask_user_question(
    ctx: ToolContext, questions: Annotated[list[UserQuestion], Meta(min_length=1, max_length=10)]
) -> Observation:
    """Ask the user to choose among options, when only they can decide. They can also answer in their own words."""
    answers = await ctx.host.ask_user(tuple(msgspec.to_builtins(questions))) if ctx.host else None
    if answers is None:
        return Observation(ctx.translate("calls.unanswered"), ok=False)
    given = []
    for asked, answer in zip(questions, answers, strict=False):
        labels = {option.label for option in asked.options}
        selected = [text for text in answer if text in labels]
        other = "\n".join(text for text in answer if text not in labels) or None
        header = asked.header or asked.question
        given.append({"question_header": header, "selected_options": selected, "other_text": other})
    return Observation(msgspec.json.encode({"answers": given}).decode())


@tool("none")
async def update_todos(ctx: ToolContext, todos: Annotated[list[Todo], Meta(max_length=50)]) -> Observation:
    """Keep a to-do list that the user sees, for a task of three or more separate parts; skip it for smaller ones.

    Send the whole list each time, in the same step as your next real call.
    """
    left = tuple(f"[{todo.status}] {todo.text}" for todo in todos if todo.status != "done")
    return Observation(ctx.translate("calls.todos", done=len(todos) - len(left), total=len(todos)), todos=left)


@tool("none")
async def agent_share_your_reasoning(
    ctx: ToolContext, reasoning: str = "", next_steps: str | list[str] | None = None
) -> str:
    """Tell the user why you chose a course."""
    return ctx.translate("calls.shared")  # front ends draw it from the call


@tool("read", "image_path")
async def load_image_for_analysis(ctx: ToolContext, image_path: str) -> Observation:
    """Look at an image file."""
    if ctx.host is None:
        raise GlasshoundError("attach.no_vision", path=image_path)
    image = ctx.host.store_image(ctx.resolve(image_path))
    return Observation(ctx.translate("calls.image", path=image_path), shown=(image,))


@tool("none")
async def list_available_models(ctx: ToolContext) -> str:
    """List the language models that a sub-agent can run on."""
    assert ctx.host
    return "\n".join(ctx.host.list_models())


@tool("none")
async def list_agents(ctx: ToolContext) -> str:
    """List the sub-agents that invoke_agent can run, with what each is for."""
    assert ctx.host
    return "\n".join(ctx.host.list_agents())


@tool("none")
async def list_tools(ctx: ToolContext) -> str:
    """List the tools that an agent can be given, and the folder where agents are kept."""
    assert ctx.host
    return "\n".join([*ctx.host.list_tools(), "", ctx.translate("agents.folder", path=home() / "agents")])


@tool("delegate", "agent_name")
async def invoke_agent(
    ctx: ToolContext, agent_name: str, prompt: str, session_id: _SessionId = None, background: bool = False
) -> Observation:
    """Give a self-contained task to a sub-agent, such as `coder`, or the read-only `explorer`, `planner` or `reviewer`.

    It sees only this prompt, and you get only its final report, so a broad search does not fill your context.
    Several called in one step run side by side.
    """
    return await _delegate(ctx, SubAgentTask(agent_name, prompt, None, session_id, background))


@tool("delegate", "agent_name")
async def invoke_agent_with_model(
    ctx: ToolContext, agent_name: str, prompt: str, model_name: str, session_id: str | None = None
) -> Observation:
    """As invoke_agent, on another model."""
    return await _delegate(ctx, SubAgentTask(agent_name, prompt, model_name, session_id))


async def _delegate(ctx: ToolContext, task: SubAgentTask) -> Observation:
    assert ctx.host, "sub-agents exist only within a turn"
    return Observation(*await ctx.host.run_sub_agent(task))
