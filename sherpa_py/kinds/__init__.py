"""The kinds of target. Each has a pure half, `decide`, and a half that observes and acts, `live`."""
