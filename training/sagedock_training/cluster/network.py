"""Addresses and interfaces."""

import ipaddress
import socket

import psutil


def addresses_of(name: str) -> list[str]:
    """The IPv4 addresses of a host name, or none while it does not resolve."""
    try:
        return socket.gethostbyname_ex(name)[2]
    except OSError:
        return []


def own_address(name: str) -> str:
    """The address to bind to: the host's name if that is an IP address, or else all addresses.

    A name that is not an address may resolve differently here than it does for other hosts.
    """
    try:
        return str(ipaddress.IPv4Address(name))
    except ValueError:
        return ""


def choose_interface(named: str, local_address: str) -> str:
    """The named interface if it exists, or else the one on which the other hosts were met."""
    addresses = {
        interface: [entry.address for entry in entries if entry.family == socket.AF_INET]
        for interface, entries in psutil.net_if_addrs().items()
    }
    if addresses.get(named):
        return named
    return next((name for name, own in addresses.items() if local_address in own), "lo")
