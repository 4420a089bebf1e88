"""A scripted model that passes the doctor's test."""

from tests.support.model_server import call, request_kind, results_of, say


def capable(request):
    if request_kind(request):
        return say({"colours": ["Red", "green"]})
    results = results_of(request)
    return say(results[0]) if results else call("read_file", path="code.txt")
