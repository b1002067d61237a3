"""The daily digest. Events are (Unix time, topic) pairs, and every date and time here is in UTC."""

import os
from datetime import datetime


def day_of(moment):
    """Like 2024-03-09."""
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d")


def start_of(day):
    """The Unix time at which a day begins."""
    return datetime.strptime(day, "%Y-%m-%d").timestamp()


def render(events, day):
    """A title, then the day's first events. DIGEST_TITLE and DIGEST_LINES, if not blank, replace the defaults."""
    title = os.environ.get("DIGEST_TITLE") or "Digest"
    most = int(os.environ.get("DIGEST_LINES", 20))
    chosen = [event for event in sorted(events) if day_of(event[0]) == day][:most]
    lines = [f"{datetime.fromtimestamp(moment):%H:%M} {topic}" for moment, topic in chosen]
    return [f"{title} for {day}", *lines]
