"""The pure half of the kind "size": a model of use, the advice from it, and when to resize."""
