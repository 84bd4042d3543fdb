"""What suits a model: how it writes edits, whether it gets the short prompt and the few tools, and when to compact."""

import re
from dataclasses import dataclass

from glasshound.core.settings import Settings

SMALL_WINDOW = 16_384  # tokens; the full prompt and tools would take an eighth of it or more
MIN_PRICE_TIER = 150_000  # tokens; compacting to stay under a lower one would lose too much of a task
# OpenAI trains its models to write patches. A gateway may put a prefix before the name.
_TRAINED_ON_PATCHES = re.compile(r"(^|[/:._-])((chat)?gpt-(\d|oss)|codex)|(^|[/:.])o\d($|[:-])", re.IGNORECASE)


@dataclass(frozen=True)
class Profile:
    lean: bool = False
    patches: bool = False  # whether it edits with apply_patch, and not with replacements
    price_tier: int | None = None  # the history is kept under this many tokens, past which each costs double

    def overridden_by(self, settings: Settings) -> "Profile":
        lean = self.lean if settings.toolset == "auto" else settings.toolset == "lean"
        patches = self.patches if settings.edit_format == "auto" else settings.edit_format == "patch"
        return Profile(lean, patches, self.price_tier if settings.compact_before_price_tier else None)


def profile_for(name: str, window: int, price_tier: int | None = None) -> Profile:
    """`name` is the server's name for the model."""
    tier = price_tier if price_tier and MIN_PRICE_TIER <= price_tier < window else None
    return Profile(lean=window <= SMALL_WINDOW, patches=bool(_TRAINED_ON_PATCHES.search(name)), price_tier=tier)
