import pytest

from sherpa_py.policy.fit import read_fit


@pytest.mark.parametrize(
    ("text", "devices"),
    [
        ("nvidia/gpu=4", (("nvidia/gpu", 4),)),
        (" nvidia / gpu = 4 , fpga=1, ", (("fpga", 1), ("nvidia/gpu", 4))),
        ("nvidia/gpu/Tesla T4=2", (("nvidia/gpu/Tesla T4", 2),)),
        ("none", ()),
    ],
)
def test_devices_are_read(text, devices):
    assert read_fit({"node_devices": text}).node_devices == devices


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "names no device"),
        ("4", "lacks a name or a count"),
        ("nvidia/gpu", "lacks a name or a count"),
        ("gpu=4 fpga=1", "put a comma between devices"),
        ("=4", "not a device's name"),
        ("nvidia/=4", "not a device's name"),
        ("nvidia gpu=4", "not a device's name"),
        ("gpu=1, gpu=2", "is there twice"),
        *((f"gpu={count}", "from 1 to 1000") for count in ("", "0", "-1", "1.5", "four", "1001")),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(ValueError, match=f"^node_devices = .*{cause}"):
        read_fit({"node_devices": text})
