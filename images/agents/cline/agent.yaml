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
  PATH="$PWD/$node/bin:$PATH" npm install --ignore-scripts --prefix "$PREFIX/npm" cline@3.0.56
  mkdir "$PREFIX/bin"
  ln -s "$(find "$PREFIX/npm" -path '*/@cline/cli-linux-*/bin/cline')" "$PREFIX/bin/cline"
  "$PREFIX/bin/cline" --version
command: |
  export CLINE_GLOBAL_SETTINGS_PATH=~/cline-settings.json
  echo '{"telemetryOptOut": true}' > "$CLINE_GLOBAL_SETTINGS_PATH"
  cline auth --provider openai-compatible --apikey "$OPENAI_API_KEY" --baseurl "$OPENAI_BASE_URL" \
    --modelid "$AIRLOCK_MODEL" < /dev/null >&2 || exit
  cline --yolo --json --provider openai-compatible --model "$AIRLOCK_MODEL" "$@"
env:
  CLINE_NO_AUTO_UPDATE: "1"
  CLINE_SESSION_BACKEND_MODE: local
