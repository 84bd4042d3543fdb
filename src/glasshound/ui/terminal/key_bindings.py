"""The key bindings, beyond the usual ones for editing a line."""

from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from glasshound.core.errors import GlasshoundError
from glasshound.engine.attachments import mention, pasted_media_paths
from glasshound.ui.commands import basic, slash
from glasshound.ui.terminal.dialogs import ApprovalDialog, Picker
from glasshound.ui.terminal.expander import Expander
from glasshound.ui.terminal.frontend import TerminalFrontend

_NEXT_MODE = {"ask": "accept_edits", "accept_edits": "read_only", "read_only": "ask_all"}


def bindings(terminal: TerminalFrontend) -> KeyBindings:
    keys = KeyBindings()
    _bind_control(keys, terminal)
    _bind_editing(keys, terminal)
    _bind_pickers(keys, terminal)
    return keys


def _bind_control(keys: KeyBindings, terminal: TerminalFrontend) -> None:
    box = terminal.box
    # Alt-Enter and the like arrive as Esc followed by another key. An Esc with nothing queued need not wait.
    alone = Condition(lambda: not terminal.screen.app.key_processor.input_queue)

    @keys.add("escape", filter=~is_searching, eager=alone)
    def _(event: KeyPressEvent) -> None:
        if not terminal.stop():
            box.draft.cancel_completion()

    @keys.add("c-c", filter=~is_searching)
    @keys.add(Keys.SIGINT)
    def _(event: KeyPressEvent) -> None:
        if terminal.stop():
            return
        if box.draft.text or box.attached:
            box.draft.reset()
            box.attached.clear()
        else:
            terminal.confirm_leave()

    @keys.add("c-d", filter=Condition(lambda: not (terminal.busy or box.draft.text)) & ~is_searching)
    def _(event: KeyPressEvent) -> None:
        terminal.run_command(basic.exit_(terminal, ""))

    @keys.add("s-tab")
    def _(event: KeyPressEvent) -> None:
        if box.draft.complete_state:
            box.draft.complete_previous()
        else:
            terminal.session.set("mode", _NEXT_MODE.get(terminal.session.settings.mode, "ask"))

    expander = Expander(terminal.screen)

    @keys.add("c-o")
    def _(event: KeyPressEvent) -> None:
        try:
            expander.expand(terminal.session)
        except GlasshoundError as error:
            terminal.show_message(error.code, **error.data)

    @keys.add("c-z")
    def _(event: KeyPressEvent) -> None:
        event.app.suspend_to_background()


def _bind_editing(keys: KeyBindings, terminal: TerminalFrontend) -> None:
    box = terminal.box
    drafting = Condition(lambda: box.dialog is None) & ~is_searching

    @keys.add("enter", filter=~is_searching)
    @keys.add("c-j", filter=~drafting & ~is_searching)
    def _(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        chosen = buffer.complete_state and buffer.complete_state.current_completion
        if chosen and chosen.text.startswith("@"):
            buffer.complete_state = None
            buffer.insert_text("" if chosen.text.endswith("/") else " ")
        elif buffer.document.char_before_cursor == "\\" and buffer.document.is_cursor_at_the_end_of_line:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif isinstance(box.dialog, ApprovalDialog) and slash.parse(buffer.text):
            terminal.enter(buffer.text)
            buffer.reset()
        elif box.dialog:
            box.submit_answer()
        elif buffer.text.strip() or box.attached:
            terminal.enter(box.take_draft())

    @keys.add("escape", "enter", filter=~is_searching)
    @keys.add("c-j", filter=drafting)
    def _(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add(Keys.BracketedPaste, filter=drafting)
    def _(event: KeyPressEvent) -> None:
        text = event.data.replace("\r\n", "\n").replace("\r", "\n")
        if not box.draft.text.startswith("!") and (images := pasted_media_paths(text, terminal.session.tool_context)):
            space = " " if box.draft.document.text_before_cursor[-1:].strip() else ""
            text = space + "".join(f"{mention(path)} " for path in images)
        box.draft.insert_text(text)

    @keys.add("c-v", filter=drafting)
    def _(event: KeyPressEvent) -> None:
        terminal.run_command(terminal.paste())

    @keys.add("backspace", filter=drafting & Condition(lambda: bool(box.attached) and not box.draft.cursor_position))
    def _(event: KeyPressEvent) -> None:
        box.attached.pop()

    @keys.add("c-x", "c-e", filter=drafting)
    @keys.add("c-g", filter=drafting)
    def _(event: KeyPressEvent) -> None:
        box.draft.open_in_editor()


def _bind_pickers(keys: KeyBindings, terminal: TerminalFrontend) -> None:
    box = terminal.box
    steps = {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "pageup": -10, "pagedown": 10}

    def move(event: KeyPressEvent) -> None:
        if isinstance(box.dialog, Picker):
            box.dialog.move(steps[Keys(event.key_sequence[0].key).value])

    for key in steps:
        keys.add(key, filter=Condition(lambda: isinstance(box.dialog, Picker)))(move)

    @keys.add(" ", filter=Condition(lambda: isinstance(box.dialog, Picker) and box.dialog.many))
    def _(event: KeyPressEvent) -> None:
        if isinstance(box.dialog, Picker):
            box.dialog.tick()
