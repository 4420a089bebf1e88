"""Users, bots among them."""

from app.simulator.errors import not_found
from app.simulator.payloads.accounts import profile_json
from app.simulator.rest.routing import ANY_TOKEN, Call, Reply, Route


def get_user(call: Call) -> Reply:
    if call.params["username"].lower() not in call.world.accounts:
        raise not_found()
    return Reply(profile_json(call.world, call.params["username"]))


ROUTES = [Route("GET", "/users/{username}", get_user, ANY_TOKEN)]
