"""Configurations of nginx, HAProxy and Traefik, with one limiter for each job's path."""

import json
from pathlib import Path

from real_limits import Limit
from servers import NGINX_PATHS

NGINX = """
daemon off;
master_process off;
pid nginx.pid;
error_log error.log crit;
events {{ worker_connections 4096; }}
http {{
    {paths}
    log_format json '{{"path":"$uri","at":$msec,"took":$request_time,"status":$status}}';
    access_log /dev/stdout json;
    {zones}
    server {{
        listen 127.0.0.1:{port};
        {locations}
    }}
}}
"""
# With one thread, no line of the log is dropped.
HAPROXY = """
global
    nbthread 1
    maxconn 2048
    log stdout format raw local0
defaults
    mode http
    timeout connect 5s
    timeout client 5m
    timeout server 5m
frontend jobs
    bind 127.0.0.1:{port}
    log global
    log-format '{{"path":"%HP","micros":%[var(txn.at)],"status":%ST}}'
    http-request set-var(txn.at) date(0,us)
    use_backend %[path,field(2,/)]
"""
HAPROXY_BACKEND = """
backend {job}
    stick-table type ip size 1k expire 30s store http_req_rate({seconds}s)
    http-request track-sc0 src
    http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt {count} }}
    server api {address}
"""


def nginx(limits: dict[str, Limit], port: int, backend: str, folder: Path) -> list[str]:
    """Like the others, writes the configuration and returns the program's arguments."""
    zones, locations = [], []
    for job, limit in limits.items():
        zone = f"$binary_remote_addr zone={job}:1m"
        if limit.at_once:
            zones.append(f"limit_conn_zone {zone};")
            rules = f"limit_conn {job} {limit.at_once};"
        else:
            [(count, seconds)] = limit.quotas
            zones.append(f"limit_req_zone {zone} rate={count // seconds}r/s;")
            burst = f" burst={limit.burst} nodelay" if limit.burst else ""
            rules = f"limit_req zone={job}{burst};"
            rules += f" limit_req_status {limit.status};" if limit.status else ""
        locations.append(f"location /{job}/ {{ {rules} proxy_pass {backend}; }}")
    config = folder / "nginx.conf"
    config.write_text(
        NGINX.format(
            paths=NGINX_PATHS, port=port, zones="\n".join(zones), locations="\n".join(locations)
        )
    )
    return ["-p", str(folder), "-c", str(config), "-e", "stderr"]


def haproxy(limits: dict[str, Limit], port: int, backend: str, folder: Path) -> list[str]:
    text, address = HAPROXY.format(port=port), backend.removeprefix("http://")
    for job, limit in limits.items():
        [(count, seconds)] = limit.quotas
        text += HAPROXY_BACKEND.format(job=job, count=count, seconds=seconds, address=address)
    config = folder / "haproxy.cfg"
    config.write_text(text)
    return ["-db", "-f", str(config)]


def traefik_middleware(limit: Limit) -> object:
    if limit.at_once:
        return {"inFlightReq": {"amount": limit.at_once}}
    [(count, seconds)] = limit.quotas
    return {"rateLimit": {"average": count, "period": f"{seconds}s"}}


def traefik(limits: dict[str, Limit], port: int, backend: str, folder: Path) -> list[str]:
    http = {
        "routers": {
            job: {"rule": f"PathPrefix(`/{job}/`)", "middlewares": [job], "service": "api"}
            for job in limits
        },
        "middlewares": {job: traefik_middleware(limit) for job, limit in limits.items()},
        "services": {"api": {"loadBalancer": {"servers": [{"url": backend}]}}},
    }
    # JSON is YAML too.
    routes, config = folder / "routes.yaml", folder / "traefik.yaml"
    routes.write_text(json.dumps({"http": http}))
    settings = {
        "global": {"checkNewVersion": False, "sendAnonymousUsage": False},
        "entryPoints": {"jobs": {"address": f"127.0.0.1:{port}"}},
        "providers": {"file": {"filename": str(routes), "watch": False}},
        "accessLog": {"format": "json", "fields": {"headers": {"defaultMode": "keep"}}},
    }
    config.write_text(json.dumps(settings))
    return [f"--configFile={config}"]
