"""Many tasks, on one machine or many."""
