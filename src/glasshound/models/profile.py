"""What suits a model: how it should write edits, and whether it gets the short prompt and the few tools."""

import re
from dataclasses import dataclass

from glasshound.core.settings import Settings

SMALL_WINDOW = 16_384  # tokens; the full prompt and tools would take an eighth of it or more
# OpenAI trains its models to write patches. A gateway may put a prefix before the name.
_TRAINED_ON_PATCHES = re.compile(r"(^|[/:._-])((chat)?gpt-(\d|oss)|codex)|(^|[/:.])o\d($|[:-])", re.IGNORECASE)


@dataclass(frozen=True)
class Profile:
    lean: bool = False
    patches: bool = False  # whether it edits with apply_patch, and not with replacements

    def overridden_by(self, settings: Settings) -> "Profile":
        lean = self.lean if settings.toolset == "auto" else settings.toolset == "lean"
        return Profile(lean, self.patches if settings.edit_format == "auto" else settings.edit_format == "patch")


def profile_for(name: str, window: int) -> Profile:
    """`name` is the server's name for the model."""
    return Profile(lean=window <= SMALL_WINDOW, patches=bool(_TRAINED_ON_PATCHES.search(name)))
