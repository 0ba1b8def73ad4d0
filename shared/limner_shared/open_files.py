import resource
from contextlib import suppress


def allow_many_connections() -> None:
    """Each call in flight and each waiting caller is a socket, and the usual soft limit is 1,024 or 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS refuses less than it advertises.
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, 65_536) if hard == resource.RLIM_INFINITY else hard, hard)
        )
