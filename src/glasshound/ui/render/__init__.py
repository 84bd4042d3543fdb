"""What `explain` and `diff` find, as tables of text. The command line, the slash commands and the page draw these."""
