"""Runs the jobs given as JSON, and prints each call's result or error.

A client is a function of a key and a URL. It returns a function that makes one call, puts that
call's tag in the request, and returns the reply's text. Imports are local because they are slow.
"""

import json
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import plain
import sdks


def attempt(call: Callable[[str], str], number: int) -> str:
    try:
        return call(f"call-{number}")
    except Exception as error:
        return repr(error)


jobs = json.loads(sys.argv[1])
clients = vars(plain) | vars(sdks)
calls = [clients[job["client"]](f"key-{job['name']}", job["url"]) for job in jobs]
pending = {}
for job, call in zip(jobs, calls, strict=True):
    pool = ThreadPoolExecutor(job["at_once"])
    pending[job["name"]] = [pool.submit(attempt, call, n) for n in range(job["calls"])]
print(json.dumps({name: [f.result() for f in futures] for name, futures in pending.items()}))
