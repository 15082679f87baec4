"""What the user has set, in one frozen object that `server`, `agent`, `doctor` and `store` share."""
