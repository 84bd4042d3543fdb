"""The plugin hooks: their specifications, what is registered for them, and calling them."""
