"""The dialog that adds, corrects or removes a hosted model's entry. It tries the server before it saves anything."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from glasshound.core.api_keys import has_key
from glasshound.core.errors import GlasshoundError
from glasshound.core.settings import AGENT_MODEL_PREFIX, load_settings
from glasshound.models import entries
from glasshound.models.base import checked_url
from glasshound.models.config import BUILT_IN, type_of
from glasshound.models.entries import MODEL, TYPE, EntryDraft
from glasshound.models.hosted.endpoint import key_variables, variables_in
from glasshound.models.hosted.probe import check_endpoint, model_windows
from glasshound.models.providers import HOSTED, PROVIDERS, maker_of
from glasshound.ui.commands.frontend import Choice, Frontend, confirm
from glasshound.ui.commands.login import choose_key_field, store_key
from glasshound.ui.commands.options import save_and_apply

# What most likely mends each error.
_REMEDIES = {
    **dict.fromkeys(["models.denied", "models.missing_key", "models.bad_key"], "key"),
    **dict.fromkeys(["models.unreachable", "models.not_an_api", "models.bad_url", "models.certificate"], "url"),
    **dict.fromkeys(["models.not_found", "models.rejected"], "model"),
}
_NO_LIST = ("models.not_found", "models.not_an_api", "models.rejected", "models.unexpected", "models.server_fault")


async def add_entry(frontend: Frontend, kind: str) -> str:
    """Set up a model of this type, and return its name."""
    dialog, row = _EntryDialog(frontend, EntryDraft(changes={TYPE: kind})), HOSTED[kind]
    if not (row.url or row.cloud or (row.url_name and has_key(row.url_name))):
        await dialog.ask_url()
    await dialog.test()
    return await dialog.save()


async def edit_entry(frontend: Frontend) -> None:
    own = entries.own_entries()
    choices = [Choice(name, name, type_of(raw)) for name, raw in own.items()]
    name = await frontend.choose(frontend.translate("setup.which_entry"), choices, frontend.session.model_name)
    dialog, is_hosted = _EntryDialog(frontend, EntryDraft(name, own[name])), type_of(own[name]) in HOSTED
    action = await dialog.choose_action("test", "remove", suggested="url") if is_hosted else "remove"
    if action == "remove":
        await _remove(frontend, name)
    else:
        await dialog.test(action)
        await dialog.save()


class _EntryDialog:
    def __init__(self, frontend: Frontend, draft: EntryDraft) -> None:
        self._frontend, self._draft, self._secrets = frontend, draft, frontend.session.secrets
        self._had_no_list = False

    async def test(self, action: str = "test") -> None:
        """Do the action, and go on asking for changes until the model answers or the user saves it as it is."""
        draft = self._draft
        edits: dict[str, Callable[[], Awaitable[None]]]
        edits = {"url": self._change_url, "key": self._ask_key, "model": self._change_model, "type": self._change_type}
        while action != "save":
            try:
                if action in edits:
                    await edits[action]()
                if not draft.model:
                    await self._choose_model(await self._listed())
                endpoint = draft.endpoint()
                self._frontend.show_message("setup.testing", model=draft.model, url=endpoint.display_url)
                await check_endpoint(endpoint, self._secrets)
            except GlasshoundError as error:
                action = await self._remedy(error, last_action=action)
            else:
                self._frontend.show_message("setup.works", model=draft.model)
                return
        if not draft.model:
            await self._choose_model({})

    async def save(self) -> str:
        """Return the model's name. A provider's model at the provider's own URL needs no entry."""
        draft, changes = self._draft, dict(self._draft.changes)
        taken = {entry.name for entry in self._frontend.session.models.catalog.listing()}
        names = (draft.model if number == 1 else f"{draft.model}-{number}" for number in count(1))
        name = draft.name or next(name for name in names if name not in taken)
        if draft.key:
            field, key = draft.key
            # The key for a new URL must not replace one that other entries may share.
            variable = field.variable if field.variable and draft.url_path not in changes else None
            if not variable:
                variable = entries.unused_variable(name)
                changes[field.path] = field.holding(f"${{{variable}}}" if field.variable else f"${variable}")
            await store_key(self._frontend, variable, key)
        if not draft.name and changes.keys() == {TYPE, MODEL}:
            is_bare = maker_of(draft.model) == draft.type and draft.model not in entries.own_entries()
            return draft.model if is_bare else f"{draft.type}:{draft.model}"
        if changes:
            backup = entries.save_entry(name, dict(sorted(changes.items(), key=lambda item: len(item[0]))))
            self._frontend.session.models.reload()
            self._frontend.show_message("setup.saved", name=name, path=entries.entries_file())
            if backup:
                self._frontend.show_message("setup.backup", path=backup)
        return name

    async def choose_action(self, *more: str, suggested: str) -> str:
        draft, translate = self._draft, self._frontend.translate
        notes = {"url": self._secrets.mask(draft.url), "key": "", "model": draft.model}
        notes |= {} if draft.type in PROVIDERS else {"type": draft.type}
        choices = [Choice(action, translate(f"setup.do_{action}"), notes.get(action, "")) for action in (*notes, *more)]
        return await self._frontend.choose(translate("setup.what_next"), choices, suggested)

    async def ask_url(self) -> None:
        row = HOSTED[self._draft.type]
        question = self._frontend.translate("setup.which_url", example=row.url or "https://llm.example.com/v1")
        while True:
            url = (await self._frontend.ask(question)).strip()
            try:
                checked_url(url, "")
            except GlasshoundError as error:
                self._show(error)
            else:
                self._draft.changes[self._draft.url_path] = url
                return

    async def _remedy(self, error: GlasshoundError, last_action: str) -> str:
        remedy = _REMEDIES.get(error.code, "test")
        is_typed = self._draft.url_path in self._draft.changes
        if error.code == "models.not_found" and is_typed and self._had_no_list:  # neither route is at this URL
            remedy = "url"
        if error.code == "models.missing_key":  # the variable may be another, such as a cloud project's
            lacks_key = error.data["name"] in key_variables(self._draft.config())
            remedy = remedy if lacks_key else "test"
        else:
            lacks_key = remedy == "key" and not (self._has_key() or HOSTED[self._draft.type].cloud)
        if lacks_key and last_action != "key" and not self._draft.key:
            if url := error.data.get("url"):  # that a key is wanted is no failure yet
                self._frontend.show_message("setup.wants_key", url=url)
            return "key"
        self._show(error)
        return await self.choose_action("test", "save", suggested=remedy)

    def _has_key(self) -> bool:
        config = self._draft.config()
        return bool(self._draft.key or key_variables(config) or any(one.text for one in entries.key_fields(config)))

    async def _ask_key(self, question: str = "setup.which_key") -> None:
        draft = self._draft
        field = await choose_key_field(self._frontend, draft.config())
        key = (await self._frontend.ask(self._frontend.translate(question), secret=True)).strip()
        if variables_in(key):
            draft.changes[field.path], draft.key = field.holding(key), None
        elif key:
            self._secrets.add([key])
            draft.key = (field, key)

    async def _change_url(self) -> None:
        before = _host_of(self._draft.url)
        await self.ask_url()
        if _host_of(self._draft.url) != before and self._has_key():  # another server should not get it unasked
            await self._ask_key("setup.key_for_new_host")

    async def _change_model(self) -> None:
        try:
            listed = await self._listed()
        except GlasshoundError as error:
            self._show(error)
            listed = {}
        await self._choose_model(listed)

    async def _change_type(self) -> None:
        self._draft.changes[TYPE] = await choose_protocol(self._frontend, self._draft.type)

    async def _listed(self) -> dict[str, int | None]:
        """Return nothing if the server has no list. Only a request can then tell whether the URL is right."""
        draft = self._draft
        endpoint, typed = draft.endpoint(), draft.changes
        if HOSTED[draft.type].cloud:
            return {}
        tries = [typed]
        if draft.url and not endpoint.url.path and endpoint.protocol in ("chat", "responses"):  # a common omission
            tries.append(typed | {draft.url_path: endpoint.url._replace(path="/v1").geturl()})
        for changes in tries:
            draft.changes = changes
            try:
                return await model_windows(draft.endpoint(), self._secrets)
            except GlasshoundError as error:
                if error.code not in _NO_LIST:
                    raise
        draft.changes = typed
        return {}

    async def _choose_model(self, listed: dict[str, int | None]) -> None:
        draft, translate = self._draft, self._frontend.translate
        offered = [HOSTED[draft.type].default_model, *(name for name in BUILT_IN if maker_of(name) == draft.type)]
        names = [*(name for name in offered if name and (name in listed or not listed)), *sorted(listed, key=str.lower)]
        notes = {name: translate("setup.window", tokens=window) for name, window in listed.items() if window}
        choices = [Choice(name, name, notes.get(name, "")) for name in dict.fromkeys(names)]
        self._had_no_list = not listed
        if not listed:
            self._frontend.show_message("setup.none_pulled" if draft.type == "ollama" else "setup.no_list")
        another = Choice("", translate("commands.another_model"))
        title = translate("commands.which_model")
        name = await self._frontend.choose(title, [*choices, another], draft.model or None) if choices else ""
        while not name:
            name = (await self._frontend.ask(translate("setup.which_name"))).strip()
        draft.changes[MODEL] = name

    def _show(self, error: GlasshoundError) -> None:
        """The usual words for a refused key point to /login, and here the remedy is at hand."""
        self._frontend.show_message("setup.denied" if error.code == "models.denied" else error.code, **error.data)


async def choose_protocol(frontend: Frontend, current: str | None = None) -> str:
    kinds = [kind for kind in HOSTED if kind not in PROVIDERS]
    choices = [Choice(kind, frontend.translate(f"setup.protocol_{HOSTED[kind].protocol}"), kind) for kind in kinds]
    return await frontend.choose(frontend.translate("setup.which_protocol"), choices, current)


def _host_of(url: str) -> str | None:
    with suppress(GlasshoundError):
        return checked_url(url, "").hostname
    return None


async def _remove(frontend: Frontend, name: str) -> None:
    if not await confirm(frontend, "setup.remove", no="setup.do_keep", yes="setup.do_remove", name=name):
        return
    session, backup = frontend.session, entries.remove_entry(name)
    session.models.reload()
    frontend.show_message("setup.removed", name=name)
    frontend.show_message("setup.backup", path=backup)
    with suppress(GlasshoundError):
        session.models.catalog.entry(name)
        return  # the entry only amended a model, which is still there
    saved = load_settings()[0]
    pins = {AGENT_MODEL_PREFIX + agent: model for agent, model in saved.agent_models.items()}
    for setting, model in {"model": saved.model, **pins}.items():
        if model == name:
            save_and_apply(session, setting, "")
            frontend.show_message("setup.unset", key=setting)
    if session.config.model_override == name:
        session.config.model_override = None
