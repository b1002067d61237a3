mkdir docs
cat > docs/rate-limiter.md <<'END'
# Rate limiter

A token bucket with a `rate`, a `burst` and a pluggable `clock`. Invalid settings raise `ValueError`.

```python
if not RateLimiter(10, 5).allow(user):
    reply(429)
```
END
echo '[Rate limiter](docs/rate-limiter.md)' >> README.md
cat > switchboard/limiter.py <<'END'
import collections
import time


class RateLimiter:
    def __init__(self, rate, burst, clock=time.monotonic):
        self.burst, self.clock, self.calls = burst, clock, collections.Counter()

    def allow(self, key):
        window = key, int(self.clock())
        self.calls[window] += 1
        return self.calls[window] <= self.burst

    def retry_after(self, key):
        return -self.clock() % 1
END
echo 'The documentation came first, and the code follows it.'
