"""The namespaces whose jobs may use something of the operator's."""

from fnmatch import fnmatchcase
from typing import NamedTuple


class Namespaces(NamedTuple):
    patterns: tuple[str, ...]  # names, in which * stands for any text

    def admit(self, namespace: str) -> bool:
        """A kind's own namespace, such as that of node pools, holds only the operator's policies."""
        if namespace.startswith("@"):
            return True
        return any(fnmatchcase(namespace, pattern) for pattern in self.patterns)


EVERY_NAMESPACE = Namespaces(("*",))
