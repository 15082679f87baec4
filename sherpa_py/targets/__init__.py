"""What is scaled: one package for each kind of target."""
