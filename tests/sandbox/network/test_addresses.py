"""Which addresses are public, and what an entry in a list of hosts covers."""

import pytest

from pullwright.errors import UsageError
from pullwright.network.addresses import Endpoint, is_public
from pullwright.sandbox.settings import parse_listed_host

NOT_PUBLIC = [
    *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "172.31.255.255", "192.168.1.1"),
    *("169.254.1.1", "100.64.0.1", "198.18.0.1", "192.0.0.100", "192.0.2.1", "168.63.129.16"),
    *("224.0.0.1", "233.1.1.1", "240.0.0.1", "255.255.255.255"),
    *("::", "::1", "fe80::1", "fe80::1%eth0", "fec0::1", "fd00::1", "ff0e::1", "2001:db8::1"),
    *("::ffff:127.0.0.1", "::ffff:a00:1", "::127.0.0.1", "::ffff:0:10.0.0.1"),
    *("64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:7f00:1::", "2001:0:1::1"),
]


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_private_and_reserved_addresses_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    "address", ["11.0.0.1", "172.32.0.1", "2600::1", "::ffff:11.0.0.1", "64:ff9b::11.0.0.1"]
)
def test_global_addresses_are_public(address):
    assert is_public(address)


@pytest.mark.parametrize(
    ("listed", "target", "covered"),
    [
        ("mirror.test", "MIRROR.test.:8080", True),
        ("mirror.test", "a.mirror.test:443", False),
        ("mirror.test", "mirror.test.other.test:443", False),
        ("mirror.test", "http://mirror.test@other.test/", False),
        ("mirror.test:8080", "mirror.test:8080", True),
        ("mirror.test:8080", "mirror.test:6379", False),
        ("https://mirror.test/simple", "mirror.test:443", True),
        ("https://mirror.test/simple", "mirror.test:22", False),
        ("fd00::1", "[fd00::1]:443", True),
    ],
)
def test_a_listed_host_covers_only_its_own_name_and_port(listed, target, covered):
    assert parse_listed_host(listed).covers(Endpoint.parse(target)) == covered


@pytest.mark.parametrize("listed", ["a b", "*.mirror.test", "mirror.test:port", ":80"])
def test_a_bad_entry_names_the_setting(listed):
    with pytest.raises(UsageError, match="PULLWRIGHT_SANDBOX_HOSTS"):
        parse_listed_host(listed)
