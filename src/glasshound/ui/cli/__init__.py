"""The CLI's entry point, top-level flags and dispatch. The subcommands are in `ui/commands`."""
