"""Outgoing connections: the proxy and CA settings that every client shares, and which hosts are public."""
