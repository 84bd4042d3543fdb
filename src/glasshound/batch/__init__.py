"""Running many tasks, on one machine or many."""
