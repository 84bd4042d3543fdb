"""Tools that hand work to other agents. engine/sub_agents.py runs them."""

from typing import Annotated

from glasshound.core.files import home
from glasshound.tools.base import Observation, tool
from glasshound.tools.context import SubAgentTask, ToolContext

_SessionId = Annotated[str | None, "To continue an earlier one"]


@tool("none")
async def list_agents(ctx: ToolContext) -> str:
    """List the agents to invoke."""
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
    """Give another agent a task. It sees only this prompt. Several run side by side."""
    return await _delegate(ctx, SubAgentTask(agent_name, prompt, None, session_id, background))


@tool("delegate", "agent_name")
async def invoke_agent_with_model(
    ctx: ToolContext, agent_name: str, prompt: str, model_name: str, session_id: str | None = None
) -> Observation:
    """As invoke_agent, on another model."""
    return await _delegate(ctx, SubAgentTask(agent_name, prompt, model_name, session_id))


async def _delegate(ctx: ToolContext, task: SubAgentTask) -> Observation:
    assert ctx.host, "sub-agents exist only within a turn"
    text, ok = await ctx.host.run_sub_agent(task)
    return Observation(text, ok)
