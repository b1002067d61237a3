description: Ralph Orchestrator, which loops a backend through a preset's hats.
version: 2.10.1
# Unoptimised, because Ralph only waits for its backend. Static, so that it starts in any task's image.
install: |
  apt-get update
  DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends cargo-web rustc-web gcc libc6-dev
  export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols"
  nice cargo install ralph-cli --version "$VERSION" --locked --bin ralph --root "$PREFIX" \
    --target "$(rustc -vV | sed -n 's/^host: //p')"
# Airlock writes the config, and adds the backend's install and variables.
command: >-
  ralph run --autonomous --color never --config /airlock/ralph/config.yml --prompt-file "$AIRLOCK_PROMPT_FILE"
  --record-session /airlock/ralph/session.jsonl
check: ralph --version
