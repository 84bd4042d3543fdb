"""Other agents' names and arguments for our tools. table.py has the data, and the other modules read it."""
