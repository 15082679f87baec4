"""What exists for the sake of another program: one package for each."""
