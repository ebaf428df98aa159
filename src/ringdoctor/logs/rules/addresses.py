"""What an interface's name or an address suggests. This only ever supports other evidence."""

import ipaddress
import re

_KINDS = {
    "loopback": r"lo$",
    "a container bridge": r"docker|br-[0-9a-f]{12}|podman|lx[cd]br|cni\d|cbr\d|nerdctl",
    "a bridge for virtual machines": r"virbr|vmnet|vboxnet",
    "a container's virtual link": r"veth|cali|lxc|vnet\d|eni[0-9a-f]{8}|azv|gke[0-9a-f]",
    "a Kubernetes overlay or service device": r"flannel|tunl\d|cilium_|kube-|nodelocaldns|vxlan|weave|ovn"
    r"|dummy",
    "a VPN": r"tun\d|tap\d|tailscale|wg\d|zt[a-z0-9]{6}|ppp\d",
    "a management controller's USB link": r"usb\d|idrac|bmc|tmfifo|enp\w{1,12}u\d",
}
_BRIDGE_ADDRESS = re.compile(r"172\.(?:17\.0\.\d{1,3}|(?:1[89]|2\d)\.0\.1)|192\.168\.122\.1")
_CONTAINER_RANGE = re.compile(r"172\.(?:1[7-9]|2\d)\.|10\.(?:42|88|233|244)\.")
"""The defaults of Docker, k3s, Podman, Kubespray and Flannel."""


def _parse(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(address.removeprefix("::ffff:").partition("%")[0])
    except ValueError:
        return None


def is_address(text: str) -> bool:
    return _parse(text) is not None


def is_loopback(address: str) -> bool:
    parsed = _parse(address)
    return (
        parsed.is_loopback
        if parsed
        else address.removeprefix("::ffff:").startswith(("localhost", "ip6-localhost"))
    )


def odd_address(address: str) -> str | None:
    """Why other hosts are unlikely to reach it."""
    if is_loopback(address):
        return "loopback"
    if address.lower().startswith(("fe80:", "169.254.")):
        return "a link-local address"
    return "a container bridge's address" if _BRIDGE_ADDRESS.fullmatch(address) else None


def in_container_range(address: str) -> bool:
    """Return whether container runtimes hand out such addresses by default. Some sites use them for hosts."""
    return bool(_CONTAINER_RANGE.match(address.removeprefix("::ffff:")))


def odd_interface(name: str, address: str) -> str | None:
    return next((kind for kind, names in _KINDS.items() if re.match(names, name)), None) or odd_address(
        address
    )


def near(one: str, other: str, bits: int) -> bool | None:
    """Whether two addresses share a prefix. None where either is a name."""
    a, b = _parse(one), _parse(other)
    if a is None or b is None:
        return None
    free = 32 - bits if a.version == 4 else 64
    return a.version == b.version and int(a) >> free == int(b) >> free
