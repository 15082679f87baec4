"""What lets Sherpa take the place of nomad-autoscaler: its config, its plugins and its lock."""
