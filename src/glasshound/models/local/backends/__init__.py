"""The engines that run weights, one folder each."""
