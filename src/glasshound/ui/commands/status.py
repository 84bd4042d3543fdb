"""/show, /tools, /cost and /context: report on the session."""

from collections import Counter

from glasshound.core.i18n import Lang, translate
from glasshound.core.messages import Message, ModelMessage, ToolMessage
from glasshound.core.settings import settings_file
from glasshound.engine.system_prompt import appended, assemble
from glasshound.insight.explain.token_shares import group_of, message_sizes
from glasshound.journal.conversation import estimate_struct
from glasshound.journal.usage import UsageTotals
from glasshound.ui.commands.frontend import Frontend


def rounded_dollars(cost: float) -> str:
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:.2f}"


def cost_of(usage: UsageTotals, lang: Lang) -> str:
    if usage.requests and usage.unpriced == usage.requests:
        return translate("commands.cost_unknown", lang)
    dollars = rounded_dollars(usage.cost)
    return translate("commands.cost_partly_known", lang, dollars=dollars) if usage.unpriced else dollars


async def show(frontend: Frontend, _: str) -> None:
    session = frontend.session
    model, settings = session.in_force
    name = session.journal.find(session.id).name
    facts = {
        "commands.row_session": f"{session.id} {name or ''}",
        "commands.row_folder": "\n".join(map(str, [session.folder, *session.config.added])),
        "commands.row_agent": session.agent.name,
        "commands.row_model": model or "-",
        "commands.row_mode": f"{settings.mode}: {frontend.translate(f'commands.mode_{settings.mode}')}",
        **({"commands.row_sandbox": frontend.translate("commands.sandbox_on")} if settings.sandbox else {}),
        "commands.row_thinking": settings.thinking or "default",
        "commands.row_settings": str(settings_file()),
    }
    frontend.table([(frontend.translate(code), fact) for code, fact in facts.items()])


async def tools(frontend: Frontend, _: str) -> None:
    toolbox = await frontend.session.toolbox()
    rows = [(tool.name, tool.spec.description.partition(". ")[0].rstrip(".")) for tool in toolbox.offered]
    frontend.table(rows)
    if waiting := [tool.name for tool in toolbox.on_demand if tool.name not in dict(rows)]:
        frontend.show_message("agents.on_demand", tools=", ".join(waiting))


async def cost(frontend: Frontend, _: str) -> None:
    recorder, lang = frontend.session.recorder, frontend.session.settings.lang
    totals = (recorder.spend, recorder.turn_spend)

    def tokens(field: str) -> list[str]:
        return [f"{getattr(usage, field):,}{' + ?' if usage.unmeasured else ''}" for usage in totals]

    rows = {
        "commands.row_requests": [str(usage.requests) for usage in totals],
        "commands.row_input": tokens("input_tokens"),
        "commands.row_cached": tokens("cache_read_tokens"),
        "commands.row_output": tokens("output_tokens"),
        "commands.row_cost": [cost_of(usage, lang) for usage in totals],
    }
    head = ("", frontend.translate("commands.row_session"), frontend.translate("commands.last_turn"))
    frontend.table([head, *((frontend.translate(code), *cells) for code, cells in rows.items())])


async def context(frontend: Frontend, _: str) -> None:
    session, conversation = frontend.session, frontend.session.recorder.conversation
    skills, model = session.extensions.skills(session.settings), session.model_name or ""
    agent, rules = session.fitted_agent, session.rules()
    system, _changed = await assemble(agent, session.settings, session.extensions, skills, rules, model)
    sizes = Counter[str]()
    for section in (*system, *appended(session.config.options.constraints)):
        sizes[section.source] += estimate_struct(section)
    for tool in (await session.toolbox()).specs:
        sizes[f"tool:{tool.name} ({tool.source})"] = estimate_struct(tool)
    counts = Counter(map(_kind_code, conversation.messages))
    for message in conversation.messages:
        kind = frontend.translate(_kind_code(message), count=counts[_kind_code(message)])
        for source, tokens in message_sizes([message]).items():
            sizes[source if group_of(source) == "system" else kind] += tokens
    frontend.table([(source, f"~{round(size * conversation.scale):,}") for source, size in sizes.items()])
    total = round(sizes.total() * conversation.scale)
    frontend.show_message("commands.context_total", tokens=total, window=session.window)
    if session.window_is_assumed:
        frontend.show_message("commands.context_assumed")


def _kind_code(message: Message) -> str:
    if isinstance(message, ModelMessage):
        return "commands.replies"
    return "commands.results" if isinstance(message, ToolMessage) else "commands.prompts"
