"""Takes a kazoo lock, prints "held", and releases the lock when its input ends.

Arguments: hosts, path, the recipe's class, "ephemeral" or "persistent", extra lock patterns.
"""

import sys

from kazoo.client import KazooClient

hosts, path, recipe, mode, *patterns = sys.argv[1:]
client = KazooClient(hosts, timeout=60)
client.start(timeout=60)
lock = getattr(client, recipe)(path, "kazoo", extra_lock_patterns=patterns)
lock.acquire(ephemeral=mode == "ephemeral")
print("held", flush=True)
sys.stdin.read()
lock.release()
client.stop()
