"""How a count is chosen, for the kinds that have one: rules, votes, strategies. No I/O, clock or logging."""
