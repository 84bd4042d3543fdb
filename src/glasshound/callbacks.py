"""Hooks for plugins. `docs/plugins.md` lists the phases."""

from glasshound.core.plugins.registry import CustomCommandResult, register_callback, unregister_callback

__all__ = ["CustomCommandResult", "register_callback", "unregister_callback"]
