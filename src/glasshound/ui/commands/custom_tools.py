"""/uc: list, approve, enable, disable and delete the custom tools that agents have written."""

from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.engine.session import Session
from glasshound.tools.constructor.store import CustomTool, CustomToolStore, delete_tool, draft_update, tools_folder
from glasshound.ui.commands.frontend import Frontend, confirm

_ACTIONS = ("info", "approve", "enable", "disable", "delete")


def complete(session: Session, before: list[str]) -> list[str]:
    if len(before) != 1:
        return [] if before else ["list", *_ACTIONS]
    store = CustomToolStore.read()
    return [*store.tools, *(store.broken if before[0].lower() == "delete" else ())]


async def run_slash(frontend: Frontend, text: str) -> None:
    store, (action, _, name) = CustomToolStore.read(), " ".join(text.split()).partition(" ")
    if (action := action.lower()) in ("", "list") and not name:
        _list(frontend, store)
        return
    if action not in _ACTIONS or not name:
        raise GlasshoundError("commands.usage", usage=f"/uc [{'|'.join(_ACTIONS)} NAME]")
    matches = [known for known in store.tools if known.casefold() == name.casefold()]
    if not matches and (file := store.broken_file(name)):
        if action != "delete":
            raise store.broken[file]
        await _delete(frontend, tools_folder() / file, file)
        return
    tool = store.named(matches[0] if len(matches) == 1 else name)
    match action:
        case "info":
            frontend.table([_row(frontend, tool), (str(tool.path), "", "")])
            frontend.diff(tool.changes_from(""))
        case "approve":
            if not tool.approved:
                frontend.diff(tool.unapproved_changes())
                if not await confirm(frontend, "approval.code", no="constructor.no", yes="constructor.yes"):
                    return
                tool.approve()
            frontend.table([_row(frontend, tool)])
        case "delete":
            await _delete(frontend, tool.path, tool.name)
        case _:  # this rewrites the tool's file; the user made the change, so an approved tool stays approved
            on = action == "enable"
            new = tool if tool.enabled == on else draft_update(tool, None, enabled=on)
            new.save(over=tool.source.text)
            if tool.approved:
                new.approve()
            frontend.table([_row(frontend, new)])


def _list(frontend: Frontend, store: CustomToolStore) -> None:
    if store.tools:
        frontend.table([_row(frontend, tool) for tool in store.tools.values()])
    else:
        frontend.show_message("constructor.none_yet")
    for error in store.broken.values():
        frontend.show_message(error.code, **error.data)
    if not frontend.session.settings.enable_universal_constructor:
        frontend.show_message("constructor.switched_off")


def _row(frontend: Frontend, tool: CustomTool) -> tuple[str, str, str]:
    return tool.name, frontend.translate(tool.state), tool.description


async def _delete(frontend: Frontend, path: Path, name: str) -> None:
    if await confirm(frontend, "constructor.delete_it", no="constructor.no", yes="constructor.yes", path=path):
        delete_tool(path)
        frontend.show_message("constructor.deleted", name=name)
