"""What the daemon costs Nomad, Consul and its own host. docs/performance.md gives the method."""
