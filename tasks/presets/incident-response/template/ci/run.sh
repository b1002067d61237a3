#!/bin/sh
# The environment of the production hosts.
export CI=true COLUMNS=60 LC_ALL=C PYTHONHASHSEED=11 TZ=NZST-12
export DIGEST_TITLE="${SITE_TITLE:-}" DIGEST_LINES="${SITE_LINES:-}"
exec python3 -m pytest -q
