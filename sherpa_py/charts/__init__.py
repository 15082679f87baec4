"""Drawing values over time, for the web UI and the simulator's report."""
