"""What every layer shares: events, messages, settings, secrets, plugin hooks and translation."""
