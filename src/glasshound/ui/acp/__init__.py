"""`glasshound acp`: a front end for editors, by the Agent Client Protocol."""
