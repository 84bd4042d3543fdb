"""/model, /pin, /unpin, /agent and /clone: choose the model and the agent."""

from glasshound.core.errors import GlasshoundError
from glasshound.core.settings import AGENT_MODEL_PREFIX
from glasshound.engine.session import Session
from glasshound.extensions.agents.agent import normalize_agent_name
from glasshound.ui.commands.frontend import Choice, Frontend
from glasshound.ui.commands.model_setup import ADD, EDIT, edit_choice, model_choices, select_model, set_up_model
from glasshound.ui.commands.options import save_and_apply


def model_names(session: Session) -> list[str]:
    return [entry.name for entry in session.models.catalog.listing()]


async def model(frontend: Frontend, name: str) -> None:
    session = frontend.session
    session.models.reload()
    another = Choice(ADD, frontend.translate("commands.another_model"))
    choices = model_choices(frontend, another, *edit_choice(frontend))
    name = name or await frontend.choose(frontend.translate("commands.which_model"), choices, session.model_name)
    if name in (ADD, EDIT):
        await set_up_model(frontend, name)
    else:
        select_model(frontend, name)


async def agent(frontend: Frontend, name: str) -> None:
    session, lang = frontend.session, frontend.session.settings.lang
    choices = [Choice(one.name, one.label, one.localized_description(lang)) for one in session.agents().values()]
    name = name or await frontend.choose(frontend.translate("commands.which_agent"), choices, session.agent.name)
    session.use_agent(name)
    frontend.show_message("commands.agent_now", name=session.agent.label)
    if session.agent.greeting:
        frontend.table([(session.agent.greeting,)])


async def clone(frontend: Frontend, text: str) -> None:
    session = frontend.session
    *original, name = map(normalize_agent_name, text.split(maxsplit=1))
    agent = session.extensions.agent(original[0]) if original else session.agent
    frontend.show_message("agents.cloned", name=name, original=agent.name, path=session.clone_agent(agent.name, name))


async def pin(frontend: Frontend, name: str) -> None:
    session = frontend.session
    title = frontend.translate("commands.which_model")
    name = name or await frontend.choose(title, model_choices(frontend), session.model_name)
    session.config.use_model(name)
    save_and_apply(session, AGENT_MODEL_PREFIX + session.agent.name, name)
    session.config.model_override = None  # it would take precedence over the pin
    frontend.show_message("commands.pinned", agent=session.agent.name, name=name)


async def unpin(frontend: Frontend, _: str) -> None:
    session = frontend.session
    if not session.settings.pinned_model(session.agent.name):
        raise GlasshoundError("commands.no_pin", agent=session.agent.name)
    pinned = session.model_name
    save_and_apply(session, AGENT_MODEL_PREFIX + session.agent.name, "")
    if not session.model_name:  # no other model is set
        session.config.model_override = pinned
    frontend.show_message("commands.unpinned", agent=session.agent.name)
