"""Events and reports as text and tables, for every front end."""
