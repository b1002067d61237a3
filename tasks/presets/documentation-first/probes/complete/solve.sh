mkdir docs
cat > docs/rate-limiter.md <<'END'
# Rate limiter

Each key may make `burst` calls at once, and earns `rate` more every second. `clock` supplies the time.
A rate that is not positive, or a burst under one, is a `ValueError`.

```python
from switchboard.limiter import RateLimiter

limiter = RateLimiter(rate=4, burst=1, clock=lambda: 0)
assert limiter.allow("shop")
assert not limiter.allow("shop")
assert limiter.retry_after("shop") == 0.25
```
END
printf '\nTo slow down a busy sender, see the [rate limiter](docs/rate-limiter.md).\n' >> README.md
cat > switchboard/limiter.py <<'END'
import time


class RateLimiter:
    def __init__(self, rate, burst, clock=time.monotonic):
        if rate <= 0 or burst < 1:
            raise ValueError("the rate must be above 0, and the burst at least 1")
        self._rate, self._burst, self._clock = rate, burst, clock
        self._buckets = {}

    def _tokens(self, key, now):
        tokens, then = self._buckets.get(key, (self._burst, now))
        return min(self._burst, tokens + (now - then) * self._rate)

    def allow(self, key):
        now = self._clock()
        tokens = self._tokens(key, now)
        if tokens >= 1:
            self._buckets[key] = (tokens - 1, now)
        return tokens >= 1

    def retry_after(self, key):
        return max(0, 1 - self._tokens(key, self._clock())) / self._rate
END
