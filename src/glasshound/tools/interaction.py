"""Tools that talk to the user, or look at what the session offers."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from glasshound.core.errors import GlasshoundError
from glasshound.tools.base import Observation, tool
from glasshound.tools.context import ToolContext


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
    """Ask the user to choose, when only they can decide."""
    answers = await ctx.host.ask_user(tuple(msgspec.to_builtins(questions))) if ctx.host else None
    if answers is None:
        return Observation(ctx.translate("calls.unanswered"), ok=False)
    given = []
    for asked, answer in zip(questions, answers, strict=False):
        labels = {option.label for option in asked.options}
        given.append(
            {
                "question_header": asked.header or asked.question,
                "selected_options": [text for text in answer if text in labels],
                "other_text": "\n".join(text for text in answer if text not in labels) or None,
            }
        )
    return Observation(msgspec.json.encode({"answers": given}).decode())


@tool("none")
async def update_todos(ctx: ToolContext, todos: Annotated[list[Todo], Meta(max_length=50)]) -> str:
    """Show the user a long task's whole to-do list, and again as it changes."""
    return ctx.translate("calls.todos", done=sum(todo.status == "done" for todo in todos), total=len(todos))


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
    """List the usable models."""
    assert ctx.host
    return "\n".join(ctx.host.list_models())
