"""Constraints on a node's meta, and whether Nomad finds them met. A test holds this table to a real agent."""

META = {"rack": "r10", "size": "10", "list": "a, b,c", "release": "1.10.3", "beta": "1.2.0-beta1"}
CASES = [
    ("rack", "=", "r10", True),
    ("absent", "=", "r10", False),
    ("absent", "!=", "r10", True),
    ("rack", "!=", "r10", False),
    ("rack", ">", "r9", False),
    ("size", ">", "9", True),
    ("size", "<=", "9.5", False),
    ("absent", "<", "9", False),
    ("rack", "is_set", "", True),
    ("absent", "is_not_set", "", True),
    ("list", "set_contains", "c, b", True),
    ("list", "set_contains_all", "a,d", False),
    ("list", "set_contains_any", "a,d", True),
    ("release", "version", ">= 1.9, < 2", True),
    ("release", "version", "~> 1.9", True),
    ("release", "version", "~> 1.9.0", False),
    ("release", "semver", ">= 1.10.4", False),
    ("release", "semver", "1.10.3", True),
]
