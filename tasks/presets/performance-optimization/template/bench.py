"""Prints how many function calls one route() makes, as the subscriptions grow."""

import cProfile
import pstats

from switchboard import Router

for size in (100, 500, 2000):
    router = Router()
    for shop in range(size):
        router.subscribe(f"shop{shop}.order.*", f"till{shop}")
    router.route("shop0.order.new")
    with cProfile.Profile() as profile:
        router.route("shop7.order.paid")
    print(f"{size} subscriptions: {pstats.Stats(profile).total_calls} calls")
