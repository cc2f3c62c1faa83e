"""The rows of `bench/run real`, and their targets."""

from dataclasses import dataclass, replace

from real_limits import Limit

MAX_MEAN_RATIO = 0.25
MAX_RATIO = 1.1
BULK = ("--profile=bulk",)


@dataclass(frozen=True)
class Case:
    """A limiter, how paceline is run against it, and the most that it may waste or lose."""

    limit: Limit
    # Of the median run. A row without one is judged by its losses alone, and has no rivals.
    max_waste: float | None
    max_worst_waste: float | None = None
    # A run that loses any calls must lose less than this share.
    lost_below: float = 0.0
    flags: tuple[str, ...] = BULK
    method: str = "GET"
    # Each has its own share of the calls and callers, and knows nothing of the others.
    clients: int = 1


def nginx_cases(name: str, limit: Limit, max_waste: float) -> dict[str, Case]:
    posts = Case(limit, None, method="POST")
    return {
        name: Case(limit, max_waste),
        f"{name}-default-profile": Case(limit, max_waste, flags=()),
        f"{name}-post": replace(posts, lost_below=0.05),
        f"{name}-post-told": replace(posts, flags=(*BULK, "--refusal-status=503")),
    }


SECOND = ((10, 1),)
WINDOW = ((30, 5),)
TWO_LIMITS = ((10, 1), (60, 10))
BAN = Limit("flexible", WINDOW, block_seconds=10)

CASES = {
    **nginx_cases("nginx-burst", Limit("nginx", ((20, 1),), burst=20), 0.15),
    **nginx_cases("nginx-no-burst", Limit("nginx", ((20, 1),)), 0.4),
    "nginx-conn": Case(Limit("nginx", at_once=8), 0.2),
    "nginx-three-proxies": Case(
        Limit("nginx", ((40, 1),), burst=20, status=429), 0.15, max_worst_waste=0.25, clients=3
    ),
    "express-second": Case(Limit("express", SECOND), 0.15),
    "express-legacy": Case(Limit("express", WINDOW), 0.1),
    "express-draft-6": Case(Limit("express", WINDOW, headers="draft-6"), 0.1),
    "express-draft-7": Case(Limit("express", WINDOW, headers="draft-7"), 0.1),
    "express-draft-8": Case(Limit("express", WINDOW, headers="draft-8"), 0.1),
    "flask-second": Case(Limit("flask", SECOND), 0.15),
    "flask-second-headers": Case(Limit("flask", SECOND, headers="all"), 0.15),
    "flask-headers": Case(Limit("flask", WINDOW, headers="all"), 0.1),
    "fastify": Case(Limit("fastify", WINDOW), 0.1),
    "fastify-draft": Case(Limit("fastify", WINDOW, headers="draft"), 0.1),
    "slowapi": Case(Limit("slowapi", SECOND), 0.15),
    "slowapi-two-limits": Case(Limit("slowapi", TWO_LIMITS), 0.15),
    "drf": Case(Limit("drf", SECOND), 0.15),
    "drf-two-limits": Case(Limit("drf", TWO_LIMITS), 0.15),
    "ban-headers": Case(replace(BAN, headers="all"), 0.5),
    "ban-retry-after": Case(replace(BAN, headers="retry-after"), 1.0),
    "ban-bare": Case(BAN, 1.5),
    "haproxy": Case(Limit("haproxy", ((100, 10),)), 0.7),
    "traefik-rate": Case(Limit("traefik", ((20, 1),)), 0.2),
    "traefik-in-flight": Case(Limit("traefik", at_once=8), 0.12),
}
