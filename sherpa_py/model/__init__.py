"""The values that the core and every kind of target share. No I/O, clock or logging."""
