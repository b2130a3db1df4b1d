"""The weights and the plans of `Linear`."""
