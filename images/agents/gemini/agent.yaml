description: Google's Gemini CLI
version: 0.56.0
tried: false
providers: [gemini]
output: gemini
instructions_path: ~/.gemini/GEMINI.md
repo_instructions_paths: [GEMINI.md]
skills_path: ~/.gemini/skills
mcp_path: /etc/gemini-cli/settings.json
mcp_format: gemini
# Node stays off the PATH, so a task keeps its own. It needs glibc 2.28.
install: |
  node=node-v22.23.0-linux-$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')
  for file in "$node.tar.gz" SHASUMS256.txt; do
    python3 -c 'import sys, urllib.request as web; web.urlretrieve(*sys.argv[1:])' \
      "https://nodejs.org/dist/v22.23.0/$file" "$file"
  done
  sha256sum --check --ignore-missing SHASUMS256.txt
  tar -xzf "$node.tar.gz"
  PATH="$PWD/$node/bin:$PATH" npm install --global --prefix "$PREFIX/npm" "@google/gemini-cli@$VERSION"
  mkdir "$PREFIX/bin"
  mv "$node/bin/node" "$PREFIX/node"
  cat > "$PREFIX/bin/gemini" <<EOF
  #!/bin/sh
  mkdir -p ~/.gemini
  [ -e ~/.gemini/settings.json ] || echo "\$AIRLOCK_GEMINI_SETTINGS" > ~/.gemini/settings.json
  export GEMINI_EXP=~/.gemini/experiments.json
  [ -e "\$GEMINI_EXP" ] || echo "\$AIRLOCK_GEMINI_EXPERIMENTS" > "\$GEMINI_EXP"
  [ -z "\$AIRLOCK_MODEL" ] || export GEMINI_MODEL="\${GEMINI_MODEL:-\$AIRLOCK_MODEL}"
  exec $PREFIX/node $PREFIX/npm/bin/gemini "\$@"
  EOF
  chmod +x "$PREFIX/bin/gemini"
check: gemini --version
# The settings are written here too, for a build from --agent-dir, which has no wrapper.
command: |
  mkdir -p ~/.gemini && echo "$AIRLOCK_GEMINI_SETTINGS" > ~/.gemini/settings.json
  export GEMINI_EXP=~/.gemini/experiments.json
  echo "$AIRLOCK_GEMINI_EXPERIMENTS" > "$GEMINI_EXP"
  gemini --approval-mode=yolo --skip-trust --output-format stream-json ${AIRLOCK_MODEL:+--model "$AIRLOCK_MODEL"} "$@"
env:
  GEMINI_CLI_TRUST_WORKSPACE: "true"
  # This flag is the only way to wait over 60 seconds for a reply's headers. A pause in its body may last 300.
  AIRLOCK_GEMINI_EXPERIMENTS: '{"flags": [{"flagId": 45773134, "intValue": "1800"}]}'
  # With a base URL it would choose another way to log in. Left alone, it also runs another model in the place
  # of these three and of any whose name ends in "flash". A chain lists models to fall back on, with their own
  # numbers of attempts. The second attempt is for an empty or malformed reply, which would end the run.
  AIRLOCK_GEMINI_SETTINGS: >-
    {"security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {"enableAutoUpdate": false, "maxAttempts": 2}, "privacy": {"usageStatisticsEnabled": false},
    "experimental": {"dynamicModelConfiguration": true}, "modelConfigs": {"modelIdResolutions": {
    "gemini-2.5-flash": {"default": "gemini-2.5-flash", "contexts": []},
    "gemini-3-pro-preview": {"default": "gemini-3-pro-preview", "contexts": []},
    "gemini-3.1-pro-preview": {"default": "gemini-3.1-pro-preview", "contexts": []}},
    "modelChains": {"preview": [], "default": [], "auto-preview": [], "auto-default": [], "lite": []}}}
