"""Parses hosts and ports, and tells public addresses from private ones."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

_GLOBAL_UNICAST = ip_network("2000::/3")
_LOCAL_DOMAINS = ("localhost", "localdomain", "local", "internal", "lan", "home", "corp", "svc", "arpa")
_NAT64 = ip_network("64:ff9b::/96")
# Ranges that some Python versions call global, and Azure's platform address, which all of them do.
_NOT_PUBLIC = tuple(
    ip_network(network)
    for network in (
        "192.0.0.0/24",
        "192.88.99.0/24",
        "168.63.129.16/32",
        "2001::/23",
        "2002::/16",
        "3fff::/20",
    )
)


def unmapped_address(address: str) -> IPv4Address | IPv6Address:
    """Parse an address. An IPv6 address that only stands for an IPv4 one gives that IPv4 address."""
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address) and (parsed.ipv4_mapped or parsed in _NAT64):
        return IPv4Address(parsed.packed[-4:])
    return parsed


def is_public(address: str) -> bool:
    """Return whether an IP address is on the public internet. Raises ValueError for anything else."""
    parsed = unmapped_address(address)
    if isinstance(parsed, IPv6Address) and parsed not in _GLOBAL_UNICAST:
        return False
    return parsed.is_global and not parsed.is_multicast and not any(parsed in each for each in _NOT_PUBLIC)


@dataclass(frozen=True)
class Endpoint:
    """A host, by name or address, and a port."""

    host: str
    port: int | None  # in a list of hosts, None stands for any port

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        """Parse `host`, `host:port` or a URL. Raises ValueError."""
        if text.count(":") > 1 and not {"[", "/"} & set(text):
            text = f"[{text}]"
        parts = urlsplit(text if "://" in text else f"//{text}")
        host = (parts.hostname or "").rstrip(".")
        # A refused host is named in comments, and untrusted code chooses it.
        if not re.fullmatch(r"[\w.:-]{1,253}", host):
            raise ValueError("not a host")
        port = {"http": 80, "https": 443}.get(parts.scheme) if parts.port is None else parts.port
        return cls(host, port)

    def covers(self, other: "Endpoint") -> bool:
        """Return whether this entry of a list of hosts allows the other endpoint."""
        return self.host == other.host and self.port in (None, other.port)

    @property
    def is_local(self) -> bool:
        """Whether the host's spelling alone shows that it is not public."""
        try:
            return not is_public(self.host)
        except ValueError:
            name, _, top_label = self.host.rpartition(".")
            # A last label that starts with a digit makes it an address, such as 127.1.
            return not name or top_label in _LOCAL_DOMAINS or top_label[:1].isdigit()

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"
