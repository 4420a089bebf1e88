"""Saves and restores Redis as text: a line for each key, then an indented line for each of its entries."""

import time

from tests.formats.kinds import PERSISTENT, kind_of

_BY_DUE_TIME = {"queue:NAME": 1000, "later": 1, "outbox": 1, "removals": 1}  # to the second


def dump_keys(redis):
    lines = []
    for key in sorted(key for key in redis.scan_iter() if kind_of(key)[0] in PERSISTENT):
        lines.append(f"{redis.type(key)} {key}")
        for name, value in _entries(redis, key):
            assert "\n" not in value, key
            lines.append(f"\t{name}\t{value}")
    return "\n".join(lines) + "\n"


def _entries(redis, key):
    match redis.type(key):
        case "string":
            return [("", redis.get(key))]
        case "hash":
            return sorted(redis.hgetall(key).items())
        case "zset":
            return [(score, member) for member, score in redis.zrange(key, 0, -1, withscores=True)]
        case "set":
            return [("", member) for member in sorted(redis.smembers(key))]
        case "list":
            return [("", item) for item in redis.lrange(key, 0, -1)]
        case "stream":
            return [(f"{at} {name}", text) for at, item in redis.xrange(key) for name, text in item.items()]


def parse_keys(text):
    """Map each key in a dump to its Redis type and its entries."""
    keys, entries = {}, []
    for line in filter(None, text.split("\n")):
        if line.startswith("\t"):
            entries.append(tuple(line[1:].split("\t", 1)))
        else:
            form, key = line.split(" ", 1)
            entries = []
            keys[key] = form, entries
    return keys


def load_keys(redis, keys):
    """Write the keys to Redis with no expiry, and make everything that is scheduled due now."""
    steps = redis.pipeline()
    for key, (form, entries) in keys.items():
        scale = _BY_DUE_TIME.get(kind_of(key)[0])
        for name, value in entries:
            match form:
                case "string":
                    steps.set(key, value)
                case "hash":
                    steps.hset(key, name, value)
                case "zset":
                    steps.zadd(key, {value: min(float(name), time.time() * scale) if scale else float(name)})
                case "set":
                    steps.sadd(key, value)
                case "list":
                    steps.rpush(key, value)
                case "stream":
                    place, field = name.split(" ")
                    steps.xadd(key, {field: value}, place)
    steps.execute()
