"""The hooks of a session: its start and end, its choice of agent and model, and the events in its journal."""

import asyncio
import importlib.metadata
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.plugins.dispatch import AttrDict, Hooks
from glasshound.core.plugins.registry import Plugin
from glasshound.journal.recorder import Recorder
from glasshound.permissions.question import approval_question


class _StrayErrors:
    """An event loop's exception handler. It names the plugin whose task failed, and passes on any other error."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.sessions: list[Hooks] = []  # the one that last began a turn comes first, and is told
        self._previous = loop.get_exception_handler()
        loop.set_exception_handler(self)

    @classmethod
    def of_running_loop(cls) -> "_StrayErrors":
        loop = asyncio.get_running_loop()
        handler = loop.get_exception_handler()
        return handler if isinstance(handler, _StrayErrors) else cls(loop)

    def __call__(self, loop: asyncio.AbstractEventLoop, info: dict[str, Any]) -> None:
        if (error := info.get("exception")) and any(hooks.report_stray(error) for hooks in self.sessions):
            return
        self._previous(loop, info) if self._previous else loop.default_exception_handler(info)


class SessionHooks:
    def __init__(self, hooks: Hooks, recorder: Recorder) -> None:
        self._hooks, self._recorder = hooks, recorder
        self._last_queued: asyncio.Task[None] | None = None
        self._awaiting_user = False
        self._sharing_loop: list[Hooks] = []

    async def start(self, closing: AsyncExitStack) -> None:
        """Start the plugins, and have `closing` shut them down."""
        self._recorder.listeners.append(self._on_event)
        self._sharing_loop = _StrayErrors.of_running_loop().sessions
        self._sharing_loop.insert(0, self._hooks)
        closing.callback(self._sharing_loop.remove, self._hooks)
        closing.push_async_callback(self._hooks.fire, "shutdown")
        closing.push_async_callback(self._hooks.fire, "session_end")
        closing.push_async_callback(self.flush)
        await self._hooks.fire("startup")
        if self._hooks.has("version_check"):
            await self._hooks.fire("version_check", importlib.metadata.version("glasshound"))

    async def plugins_reloaded(self, before: Sequence[Plugin]) -> None:
        host, after = self._hooks.host, self._hooks.plugins
        await Hooks(host, [plugin for plugin in before if plugin not in after]).fire("shutdown")
        await Hooks(host, [plugin for plugin in after if plugin not in before]).fire("startup")

    def agent_changed(self, agent: str) -> None:
        self._hooks.collect("agent_reload", self._recorder.session, agent)

    def select_model(self, agent: str, model: str | None, prompt: str, notices: list[events.Event]) -> str | None:
        """Return the first other model that a plugin chooses for the prompt, and note it in `notices`."""
        if self._hooks.has("model_select"):
            session, messages = self._recorder.session, self._recorder.conversation.messages
            about = {"agent_name": agent, "current_model": model, "prompt": prompt, "session_id": session}
            for plugin, chosen, _ in self._hooks.collect("model_select", messages=messages, **about):
                if chosen and chosen != model:
                    notices.append(events.PluginAction(plugin.name, "model_select", "chose_model", text=chosen))
                    return str(chosen)
        return model

    async def flush(self) -> None:
        """Wait for plugins to hear of the events so far."""
        if self._last_queued:
            await asyncio.wait([self._last_queued], timeout=10)

    def _on_event(self, event: events.Event) -> None:
        # Plugins' own messages are skipped, or a plugin that answers each message would never stop.
        if not isinstance(event, (*events.STREAMED, events.PluginMessage, events.PluginError)):
            self._queue("on_message", event.seq, event)
        match event:
            case events.RunStart() | events.Fork():
                self._sharing_loop.sort(key=lambda hooks: hooks is not self._hooks)
            case events.ApprovalRequest() | events.Question():
                self._awaiting_user = True
                self._queue("awaiting_user_input", True)
                question = (
                    approval_question(event, "en")
                    if isinstance(event, events.ApprovalRequest)
                    else event.questions[0]["question"]
                )
                self._queue("notification", question, "prompt", AttrDict(session_id=event.session))
            case events.Approval() | events.ToolResult() | events.RunEnd() if self._awaiting_user:
                self._awaiting_user = False
                self._queue("awaiting_user_input", False)
            case events.Notice():
                self._queue("notification", event.worded("en"), "warning", AttrDict(session_id=event.session))
            case events.Error():
                self._queue("notification", event.worded("en"), "error", AttrDict(session_id=event.session))
                error = GlasshoundError(event.code, **event.data)
                self._queue("error_logged", error, context="turn", include_traceback=False)
        if isinstance(event, events.RunEnd):
            conversation = self._recorder.conversation
            metadata = AttrDict(session_name=event.session, timestamp=event.time, auto_saved=True)
            metadata.update(message_count=len(conversation.messages), total_tokens=conversation.tokens)
            self._queue("post_autosave", metadata)

    def _queue(self, hook: str, *args: object, **kwargs: object) -> None:
        """Fire the hook a moment later and in order, so that a slow plugin does not hold up the front ends."""

        async def fire(previous: asyncio.Task[None] | None) -> None:
            if previous:
                await previous
            await self._hooks.fire(hook, *args, **kwargs)

        if self._hooks.has(hook):
            self._last_queued = asyncio.create_task(fire(self._last_queued))
