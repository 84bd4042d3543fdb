"""A session's conversation as pydantic-ai messages, which is how Code Puppy's plugins read it."""

from pydantic_ai import messages as ai

from glasshound.core.events import STREAMED
from glasshound.core.messages import ModelMessage, ToolMessage, UserMessage
from glasshound.journal.conversation import Conversation, estimate_tokens
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal


def message_history(recorder: Recorder, session: str) -> list[ai.ModelMessage]:
    """Return a copy, without media. `session` is the recorder's own, or one of its sub-agents."""
    conversation = recorder.conversation if session == recorder.session else _stored_conversation(session)
    history: list[ai.ModelMessage] = []
    for exchange in conversation.exchanges:
        history += [_response(one) for one in exchange.messages if isinstance(one, ModelMessage)]
        if parts := [_request_part(one) for one in exchange.messages if not isinstance(one, ModelMessage)]:
            history.append(ai.ModelRequest(parts))
    return history


def estimate_message_tokens(message: ai.ModelMessage) -> int:
    texts = (getattr(part, "content", None) or getattr(part, "args", None) or "" for part in message.parts)
    return estimate_tokens("".join(map(str, texts)))


def _stored_conversation(session: str) -> Conversation:
    conversation = Conversation()
    with Journal() as journal:  # a plugin's tool may run in a thread, which cannot use the recorder's connection
        for event in journal.stored_events(session, skip=STREAMED):
            conversation.apply_without_estimates(event)
    return conversation


def _response(message: ModelMessage) -> ai.ModelResponse:
    parts: list[ai.ModelResponsePart] = [ai.ThinkingPart(message.thinking)] if message.thinking else []
    parts += [ai.TextPart(message.reply)] if message.reply else []
    parts += [ai.ToolCallPart(call.name, call.arguments, call.id) for call in message.calls]
    return ai.ModelResponse(parts)


def _request_part(message: UserMessage | ToolMessage) -> ai.ModelRequestPart:
    if isinstance(message, UserMessage):
        return ai.UserPromptPart(message.text[message.preface :])
    return ai.ToolReturnPart(message.name, message.text, message.call_id, outcome="success" if message.ok else "failed")
