"""/uc, for the tools that agents have written."""

from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.engine.session import Session
from glasshound.tools.constructor.store import CustomTool, CustomToolStore, delete_tool, draft_update, tools_folder
from glasshound.ui.commands.frontend import Frontend, agrees

_ACTIONS = ("info", "approve", "enable", "disable", "delete")


def words(session: Session, before: list[str]) -> list[str]:
    if len(before) != 1:
        return [] if before else ["list", *_ACTIONS]
    shelf = CustomToolStore.read()
    return [*shelf.tools, *(shelf.broken if before[0].lower() == "delete" else ())]


async def run(frontend: Frontend, text: str) -> None:
    shelf, (action, _, name) = CustomToolStore.read(), " ".join(text.split()).partition(" ")
    if (action := action.lower()) in ("", "list") and not name:
        _list(frontend, shelf)
        return
    if action not in _ACTIONS or not name:
        raise GlasshoundError("commands.usage", usage=f"/uc [{'|'.join(_ACTIONS)} NAME]")
    alike = [known for known in shelf.tools if known.casefold() == name.casefold()]
    if not alike and (file := shelf.broken_file(name)):
        if action != "delete":
            raise shelf.broken[file]
        await _delete(frontend, tools_folder() / file, file)
        return
    made = shelf.named(alike[0] if len(alike) == 1 else name)
    match action:
        case "info":
            frontend.table([_row(frontend, made), (str(made.path), "", "")])
            frontend.diff(made.changes_from(""))
        case "approve":
            await _approve(frontend, made)
        case "delete":
            await _delete(frontend, made.path, made.name)
        case _:
            _switch(frontend, made, on=action == "enable")


def _list(frontend: Frontend, shelf: CustomToolStore) -> None:
    if shelf.tools:
        frontend.table([_row(frontend, made) for made in shelf.tools.values()])
    else:
        frontend.show_message("constructor.none_yet")
    for error in shelf.broken.values():
        frontend.show_message(error.code, **error.data)
    if not frontend.session.settings.enable_universal_constructor:
        frontend.show_message("constructor.switched_off")


def _row(frontend: Frontend, made: CustomTool) -> tuple[str, str, str]:
    return made.name, frontend.translate(made.state), made.description


async def _approve(frontend: Frontend, made: CustomTool) -> None:
    if not made.approved:
        frontend.diff(made.unapproved_changes())
        if not await _agrees(frontend, frontend.translate("approval.code")):
            return
        made.approve()
    frontend.table([_row(frontend, made)])


async def _delete(frontend: Frontend, path: Path, name: str) -> None:
    if await _agrees(frontend, frontend.translate("constructor.delete_it", path=path)):
        delete_tool(path)
        frontend.show_message("constructor.deleted", name=name)


def _switch(frontend: Frontend, made: CustomTool, on: bool) -> None:
    """The user's own change to approved code is approved."""
    new = made if made.enabled == on else draft_update(made, None, enabled=on)
    new.save(over=made.source.text)
    if made.approved:
        new.approve()
    frontend.table([_row(frontend, new)])


async def _agrees(frontend: Frontend, question: str) -> bool:
    return await agrees(frontend, question, "constructor.no", "constructor.yes")
