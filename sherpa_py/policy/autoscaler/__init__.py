"""nomad-autoscaler's policies: jobs' `scaling` blocks, and policy files."""
