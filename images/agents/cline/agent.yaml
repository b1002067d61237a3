description: The Cline CLI
version: 3.0.56
tried: false
# It takes a base URL only for OpenAI and compatible servers.
providers: [openai]
needs_model: true
output: cline
instructions_path: ~/.cline/rules/airlock.md
repo_instructions_paths: [AGENTS.md, /.clinerules, /.cline/rules/]
skills_path: ~/.cline/skills
mcp_path: ~/.cline/data/settings/cline_mcp_settings.json
mcp_format: cline
# Node only fetches it: the program is one binary, for glibc.
install: |
  node=node-v22.23.0-linux-$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')
  for file in "$node.tar.gz" SHASUMS256.txt; do
    python3 -c 'import sys, urllib.request as web; web.urlretrieve(*sys.argv[1:])' \
      "https://nodejs.org/dist/v22.23.0/$file" "$file"
  done
  sha256sum --check --ignore-missing SHASUMS256.txt
  tar -xzf "$node.tar.gz"
  PATH="$PWD/$node/bin:$PATH" npm install --ignore-scripts --prefix "$PREFIX/npm" "cline@$VERSION"
  mkdir "$PREFIX/bin"
  ln -s "$(find "$PREFIX/npm" -path '*/@cline/cli-linux-*/bin/cline')" "$PREFIX/bin/cline"
  "$PREFIX/bin/cline" --version
check: cline --version
# It does not expand the variables in an MCP server's headers, so it gets a copy that has their values.
# --json needs a prompt argument with a space in it. It adds stdin to that argument, and trims the whole.
command: |
  export CLINE_GLOBAL_SETTINGS_PATH=~/cline-settings.json
  echo '{"telemetryOptOut": true}' > "$CLINE_GLOBAL_SETTINGS_PATH"
  servers=~/.cline/data/settings/cline_mcp_settings.json
  if grep -qs '{env:AIRLOCK_MCP_' "$servers"; then
    export CLINE_MCP_SETTINGS_PATH="$(mktemp)"
    awk 'match($0, /[$][{]env:AIRLOCK_MCP_[A-Z0-9_]+[}]/) {
      value = ENVIRON[substr($0, RSTART + 6, RLENGTH - 7)]
      gsub(/["\\]/, "\\\\&", value)
      $0 = substr($0, 1, RSTART - 1) value substr($0, RSTART + RLENGTH)
    } { print }' "$servers" > "$CLINE_MCP_SETTINGS_PATH" || exit
  fi
  cline auth --provider openai-compatible --apikey "$OPENAI_API_KEY" --baseurl "$OPENAI_BASE_URL" \
    --modelid "$AIRLOCK_MODEL" < /dev/null >&2 || exit
  cline --yolo --json --provider openai-compatible --model "$AIRLOCK_MODEL" "$@" -- " "
env:
  # Only a build on Bun 1.3.14 or later reads this. 3.0.56 is on 1.3.13, which waits five minutes.
  BUN_CONFIG_HTTP_IDLE_TIMEOUT: "1800"
  CLINE_NO_AUTO_UPDATE: "1"
  CLINE_SESSION_BACKEND_MODE: local
