"""Policy syntaxes, each of which compiles to a `Spec`, and the resolver that picks among them."""
