"""The half of dispatching that observes and acts."""
