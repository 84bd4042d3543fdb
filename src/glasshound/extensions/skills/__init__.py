"""Skills: finding, offering and installing them."""
