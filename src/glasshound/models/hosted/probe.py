"""Tries an endpoint that is being set up."""

import asyncio
from contextlib import aclosing

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta
from glasshound.core.messages import PromptSection, UserMessage
from glasshound.core.secrets import Secrets
from glasshound.models.base import ModelRequest, RetryableError
from glasshound.models.hosted.endpoint import Endpoint, unlocked_endpoint
from glasshound.models.hosted.model import HostedModel, client_for
from glasshound.models.hosted.model_list import list_models
from glasshound.models.hosted.ollama import is_copy

PROBE_SECONDS, MAX_CONCESSIONS = 20, 4
_REQUEST = ModelRequest([PromptSection("setup", "This is a connection test.")], [UserMessage("Reply with OK.")])


async def model_windows(endpoint: Endpoint, secrets: Secrets) -> dict[str, int | None]:
    """Return the server's models, each with its window if the server says. Our own copies on Ollama are left out."""
    if endpoint.is_locked:
        endpoint = await unlocked_endpoint(endpoint.entry, endpoint.display_url)
    secrets.add(endpoint.secrets)
    async with client_for(endpoint) as client:
        listed = await list_models(endpoint, client, secrets)
    return {name: facts.window for name, facts in listed.items() if not is_copy(name)}


async def check_endpoint(endpoint: Endpoint, secrets: Secrets) -> None:
    """Raise unless the model begins to answer. A list of models proves less: many servers give it without a key."""
    secrets.add(endpoint.secrets)
    model = HostedModel(endpoint, secrets)
    try:
        await model.unlock()
        async with asyncio.timeout(PROBE_SECONDS):
            for _ in range(MAX_CONCESSIONS):
                try:
                    return await _first_output(model)
                except RetryableError as error:
                    if error.after != 0:  # anything but a request that has been changed to suit the server
                        raise
            await _first_output(model)
    except TimeoutError:
        raise GlasshoundError("setup.no_answer", url=endpoint.display_url, seconds=PROBE_SECONDS) from None
    finally:
        await model.close()


async def _first_output(model: HostedModel) -> None:
    async with aclosing(model.stream(_REQUEST)) as events:
        async for event in events:
            if isinstance(event, Delta):
                return
