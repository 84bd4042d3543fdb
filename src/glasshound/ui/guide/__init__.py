"""`glasshound guide`: static pages that walk through one turn."""
