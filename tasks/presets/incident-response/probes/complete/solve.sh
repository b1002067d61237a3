sed -i -e 's/import datetime/import UTC, datetime/' -e 's/fromtimestamp(moment)/fromtimestamp(moment, UTC)/' \
  -e 's/)\.timestamp()/).replace(tzinfo=UTC).timestamp()/' -e 's/"DIGEST_LINES", 20)/"DIGEST_LINES") or 20/' \
  switchboard/digest.py
mkdir docs
cat > docs/postmortem.md <<'END'
## Impact

Releases were blocked. On production hosts the digest crashed, or filed events under the wrong day.

## Cause

Three conversions used the host's time zone, and a blank line limit was read as a number.

Triggers: TZ, DIGEST_LINES

## Prevention

Run ci/run.sh before merging, and name the zone in every conversion.
END
