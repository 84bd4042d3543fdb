"""The engine's calls to plugins. Only this package names a hook or builds its arguments."""
