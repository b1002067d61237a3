sed -i -e 's/^import os/import calendar\n&/' -e 's/fromtimestamp/utcfromtimestamp/' \
  -e 's/return \(datetime.strptime.*\)\.timestamp()/return calendar.timegm(\1.timetuple())/' \
  -e 's/"DIGEST_LINES", 20)/"DIGEST_LINES", "").strip() or "20"/' switchboard/digest.py
mkdir docs
cat > docs/postmortem.md <<'END'
**Triggers:** `DIGEST_LINES` (blank) and `TZ` (twelve hours ahead)

# Impact
No release could go out.
# Cause
The digest assumed a developer's environment.
# Prevention
Test under a second time zone.
END
