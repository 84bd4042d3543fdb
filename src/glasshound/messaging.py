"""How a plugin speaks to the user. Each message becomes an event."""

from glasshound.core.plugins.registry import emit_error, emit_info, emit_success, emit_warning

__all__ = ["emit_error", "emit_info", "emit_success", "emit_warning"]
