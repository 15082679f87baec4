"""Real Nomad, Consul and Prometheus on loopback, for the tests, the demo and the benchmarks."""
