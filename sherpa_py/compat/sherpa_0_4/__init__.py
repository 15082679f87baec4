"""What keeps the stores, clients, dashboards and log readers of Sherpa 0.4.2, the Go program, working."""
