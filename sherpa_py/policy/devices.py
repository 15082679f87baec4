"""Reads `node_devices`."""

from sherpa_py.model.nodes import Devices


def read_devices(raw: object) -> Devices:
    raise NotImplementedError
