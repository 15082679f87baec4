"""The decision function and the values it works on. No I/O, clock or logging."""
