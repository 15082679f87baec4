"""Task groups, as Nomad shows and scales them."""
