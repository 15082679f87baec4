"""The pure half of dispatching: its types, its decision and its wording."""
