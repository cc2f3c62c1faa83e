"""Django REST framework's throttling in its default cache, with a scope for each quota."""

import time

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import path

from real_plan import JOBS, LATENCY, serve_wsgi

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="dummy",
)
application = get_wsgi_application()


def route(job: str) -> object:
    # These read the settings as they load.
    from rest_framework.decorators import api_view, throttle_classes
    from rest_framework.response import Response
    from rest_framework.throttling import AnonRateThrottle

    def throttle(count: int, seconds: int) -> type:
        # Its own notation has no period between a second and a minute.
        members = {"rate": "given", "parse_rate": lambda *_: (count, seconds)}
        return type("Throttle", (AnonRateThrottle,), members | {"scope": f"{job}-{seconds}"})

    def items(_: object) -> object:
        time.sleep(LATENCY)
        return Response("ok")

    throttles = [throttle(*quota) for quota in JOBS[job]["quotas"]]
    return path(f"{job}/items", api_view(["GET"])(throttle_classes(throttles)(items)))


urlpatterns = [route(job) for job in JOBS]
serve_wsgi(application)
