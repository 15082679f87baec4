"""What the daemon costs Nomad, Consul and its own host. benchmarks/README.md gives the method."""
