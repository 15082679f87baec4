"""What Nomad has said, in memory for every kind of target, and the sampler of allocations' use."""
