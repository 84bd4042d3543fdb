"""Recording another agent, through a proxy to its model."""
