"""The daemon as a process: its settings, logs, signals and systemd."""
