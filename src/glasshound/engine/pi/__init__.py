"""pi as a harness: the real program runs the loop, under Glasshound's approval check and journal."""
