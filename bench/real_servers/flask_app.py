"""Flask-Limiter. Its headers are a setting of the app, so each job has an app of its own."""

import time

from flask import Flask
from flask_limiter import Limiter
from flask_limiter.util import get_remote_address
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from real_plan import JOBS, LATENCY, Settings, notation, serve_wsgi


def limited(settings: Settings) -> Flask:
    app = Flask(__name__)
    if settings["headers"] == "all":
        app.config["RATELIMIT_HEADERS_ENABLED"] = True
    limiter = Limiter(get_remote_address, app=app, storage_uri="memory://")

    @app.get("/items")
    @limiter.limit(notation(settings))
    def items() -> str:
        time.sleep(LATENCY)
        return "ok"

    return app


apps = {f"/{job}": limited(settings).wsgi_app for job, settings in JOBS.items()}
serve_wsgi(DispatcherMiddleware(NotFound(), dict(apps)))
