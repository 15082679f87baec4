"""Policies by selector: `defaults` blocks in the policy folder, which give keys to every group they match.

`reading` makes a `Selector` of a block, `matching` says which groups it is for, `merging` lays a group's own
keys over those of its selectors, and `source` offers the result to the resolver.
"""
