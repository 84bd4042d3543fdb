"""Some models send thousands of chunks a second, and waking for each would cost more than reading it."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import TypeVar

FLOOD_RATE, FLOOD_CHUNKS = 500, 100  # a flood is faster than this many a second, and longer than this many
WAIT_SECONDS = 0.0003  # a chunk that is already here takes less
LONGEST_PAUSE, PAUSE_SHARE = 0.1, 0.05  # seconds, and of the time so far, so that a short answer is still timed well
T = TypeVar("T")


async def gathered(chunks: AsyncIterator[T]) -> AsyncGenerator[T]:
    """The same chunks. In a flood, one that had to be waited for is followed by a pause, in which the next gather."""
    count, began = 0, time.monotonic()
    asked = began
    async for chunk in chunks:
        count, came = count + 1, time.monotonic()
        yield chunk
        if came - asked > WAIT_SECONDS and count > max(FLOOD_CHUNKS, FLOOD_RATE * (came - began)):
            await asyncio.sleep(min(LONGEST_PAUSE, PAUSE_SHARE * (came - began)))
        asked = time.monotonic()
