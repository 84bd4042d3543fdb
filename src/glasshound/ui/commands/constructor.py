"""/uc, for the tools that agents have written."""

from pathlib import Path

from glasshound.core.words import GlasshoundError
from glasshound.engine.session import Session
from glasshound.tools.constructor.drafts import updated
from glasshound.tools.constructor.shelf import Made, Shelf, delete, folder
from glasshound.ui.commands.face import Face, agrees

_ACTIONS = ("info", "approve", "enable", "disable", "delete")


def words(session: Session, before: list[str]) -> list[str]:
    if len(before) != 1:
        return [] if before else ["list", *_ACTIONS]
    shelf = Shelf.read()
    return [*shelf.tools, *(shelf.broken if before[0].lower() == "delete" else ())]


async def run(face: Face, text: str) -> None:
    shelf, (action, _, name) = Shelf.read(), " ".join(text.split()).partition(" ")
    if (action := action.lower()) in ("", "list") and not name:
        _list(face, shelf)
        return
    if action not in _ACTIONS or not name:
        raise GlasshoundError("commands.usage", usage=f"/uc [{'|'.join(_ACTIONS)} NAME]")
    alike = [known for known in shelf.tools if known.casefold() == name.casefold()]
    if not alike and (file := shelf.broken_file(name)):
        if action != "delete":
            raise shelf.broken[file]
        await _delete(face, folder() / file, file)
        return
    made = shelf.named(alike[0] if len(alike) == 1 else name)
    match action:
        case "info":
            face.table([_row(face, made), (str(made.path), "", "")])
            face.diff(made.changes_from(""))
        case "approve":
            await _approve(face, made)
        case "delete":
            await _delete(face, made.path, made.name)
        case _:
            _switch(face, made, on=action == "enable")


def _list(face: Face, shelf: Shelf) -> None:
    if shelf.tools:
        face.table([_row(face, made) for made in shelf.tools.values()])
    else:
        face.say("constructor.none_yet")
    for error in shelf.broken.values():
        face.say(error.code, **error.data)
    if not face.session.settings.enable_universal_constructor:
        face.say("constructor.switched_off")


def _row(face: Face, made: Made) -> tuple[str, str, str]:
    return made.name, face.word(made.state), made.description


async def _approve(face: Face, made: Made) -> None:
    if not made.approved:
        face.diff(made.unapproved_changes())
        if not await _agrees(face, face.word("approval.code")):
            return
        made.approve()
    face.table([_row(face, made)])


async def _delete(face: Face, path: Path, name: str) -> None:
    if await _agrees(face, face.word("constructor.delete_it", path=path)):
        delete(path)
        face.say("constructor.deleted", name=name)


def _switch(face: Face, made: Made, on: bool) -> None:
    """The user's own change to approved code is approved."""
    new = made if made.enabled == on else updated(made, None, enabled=on)
    new.save(over=made.source.text)
    if made.approved:
        new.approve()
    face.table([_row(face, new)])


async def _agrees(face: Face, question: str) -> bool:
    return await agrees(face, question, "constructor.no", "constructor.yes")
