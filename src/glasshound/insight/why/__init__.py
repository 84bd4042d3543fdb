"""Which parts of its context made the model write a step."""
