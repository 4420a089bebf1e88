"""Building blocks that know neither Redis nor GitHub."""
