mkdir docs
cat > docs/rate-limiter.md <<'END'
1. Choose a rate and a burst (nonsense raises ValueError). Tests can pass a clock too.

   ```python
   from switchboard import limiter
   hourly = limiter.RateLimiter(1 / 3600, 2)
   ```

2. Ask before each send, and tell the refused how long to wait.

   ```python
   assert [hourly.allow(key="mail") for _ in "123"] == [True, True, False]
   assert hourly.retry_after("mail") > 60
   ```
END
sed -i '3a See also [limits][l].\n\n[l]: ./docs/rate-limiter.md' README.md
cat > switchboard/limiter.py <<'END'
"""Keeps no tokens, only the moment at which each bucket will be full."""

from time import monotonic


class RateLimiter:
    def __init__(self, rate, burst, clock=monotonic):
        if not (rate > 0 and burst >= 1):
            raise ValueError((rate, burst))
        self.step, self.slack, self.clock, self.full_at = 1 / rate, (burst - 1) / rate, clock, {}

    def retry_after(self, key):
        return max(self.full_at[key] - self.slack - self.clock(), 0) if key in self.full_at else 0

    def allow(self, key):
        now = self.clock()
        full_at = max(self.full_at.get(key, now), now)
        if full_at - now > self.slack:
            return False
        self.full_at[key] = full_at + self.step
        return True
END
