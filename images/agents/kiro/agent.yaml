description: Amazon's Kiro CLI
version: 2.32.0
tried: false
# It takes no base URL, so its key goes into the container, and nothing is metered or recorded.
secrets: [KIRO_API_KEY]
hosts: ["*.kiro.dev:443", "q.us-east-1.amazonaws.com:443", "q.eu-central-1.amazonaws.com:443"]
instructions_path: ~/.kiro/steering/airlock.md
repo_instructions_paths: [AGENTS.md, /.kiro/steering/]
skills_path: ~/.kiro/skills
mcp_path: ~/.kiro/settings/mcp.json
# The musl build needs no libc of the image's.
# The wrapper passes the model on, also when another program calls it. It makes that model the default too,
# because some releases ignore --model when they run headless, and answer with a model of their own choice.
install: |
  python3 -c 'import sys, urllib.request as web; web.urlretrieve(*sys.argv[1:])' \
    "https://prod.download.cli.kiro.dev/stable/$VERSION/kirocli-$(uname -m)-linux-musl.zip" kiro.zip
  python3 -m zipfile --extract kiro.zip .
  mv kirocli/bin "$PREFIX/lib"
  mkdir "$PREFIX/bin"
  cat > "$PREFIX/bin/kiro-cli" <<'EOF'
  #!/bin/sh
  lib=${0%/bin/*}/lib
  PATH=$PATH:$lib
  [ "$1" = chat ] || exec "$lib/kiro-cli" "$@"
  shift
  model= previous=
  for word; do
    [ "$previous" != --model ] || model=$word
    case $word in --model=*) model=${word#*=} ;; esac
    previous=$word
  done
  if [ -z "$model" ] && [ -n "$AIRLOCK_MODEL" ]; then
    model=$AIRLOCK_MODEL
    set -- --model "$model" "$@"
  fi
  [ -z "$model" ] || "$lib/kiro-cli" settings chat.defaultModel "$model" < /dev/null >&2 || exit
  exec "$lib/kiro-cli" chat "$@"
  EOF
  chmod +x "$PREFIX"/lib/* "$PREFIX/bin/kiro-cli"
  "$PREFIX/bin/kiro-cli" --version
check: kiro-cli --version
command: kiro-cli chat --no-interactive --trust-all-tools ${AIRLOCK_MODEL:+--model "$AIRLOCK_MODEL"} "$@"
env:
  KIRO_DISABLE_TELEMETRY: "1"
  KIRO_NO_AUTO_UPDATE: "1"
  NO_COLOR: "1"
