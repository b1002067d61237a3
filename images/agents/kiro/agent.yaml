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
install: |
  python3 -c 'import sys, urllib.request as web; web.urlretrieve(*sys.argv[1:])' \
    "https://prod.download.cli.kiro.dev/stable/2.32.0/kirocli-$(uname -m)-linux-musl.zip" kiro.zip
  python3 -m zipfile --extract kiro.zip .
  mv kirocli/bin "$PREFIX/bin"
  chmod +x "$PREFIX"/bin/*
  "$PREFIX/bin/kiro-cli" --version
command: kiro-cli chat --no-interactive --trust-all-tools ${AIRLOCK_MODEL:+--model "$AIRLOCK_MODEL"} "$@"
env:
  NO_COLOR: "1"
