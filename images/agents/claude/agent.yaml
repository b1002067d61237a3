description: Anthropic's Claude Code
version: 2.1.358
providers: [anthropic]
logins:
  CLAUDE_CODE_OAUTH_TOKEN: ["api.anthropic.com:443"]
output: claude
# It reads these system-wide paths however it is started, and a home folder can be the workspace.
instructions_path: /etc/claude-code/CLAUDE.md
skills_path: /etc/claude-code/.claude/skills
mcp_path: /etc/claude-code/managed-mcp.json
# It reads AGENTS.md where a repo has no CLAUDE.md.
repo_instructions_paths: [CLAUDE.md, CLAUDE.local.md, AGENTS.md, "**/.claude/rules/"]
# The makers' SDK wheel holds the program. It needs glibc and bash, so copies go along for images without them.
install: |
  pip install --quiet --no-cache-dir --no-deps --target /tmp/sdk claude-agent-sdk==0.2.205
  mkdir "$PREFIX/bin" "$PREFIX/lib"
  mv /tmp/sdk/claude_agent_sdk/_bundled/claude "$PREFIX/lib/claude"
  cp /bin/bash "$PREFIX/lib/sh"
  cp -L $(ldd "$PREFIX/lib/claude" /bin/bash | grep -o '/[^ ]*\.so[^ ]*' | sort -u) "$PREFIX/lib"
  loader=$(ldd /bin/bash | grep -o '/[^ ]*/ld-linux[^ ]*')
  load="$PREFIX/lib/${loader##*/} --library-path $PREFIX/lib"
  printf '#!/bin/sh\nexec %s "$@"\n' "$load $PREFIX/lib/sh" > "$PREFIX/lib/bash"
  echo 'unset -f find grep rg' > "$PREFIX/lib/plain-tools.sh"
  cat > "$PREFIX/bin/claude" <<EOF
  #!/bin/sh
  [ -z "\$AIRLOCK_MODEL" ] || export ANTHROPIC_MODEL="\${ANTHROPIC_MODEL:-\$AIRLOCK_MODEL}"
  command -v bash > /dev/null || export CLAUDE_CODE_SHELL=$PREFIX/lib/bash
  [ -e $loader ] && exec $PREFIX/lib/claude "\$@"
  # Under a loader it cannot run itself as these tools, so the image's own are used.
  export CLAUDE_ENV_FILE=$PREFIX/lib/plain-tools.sh
  exec $load $PREFIX/lib/claude "\$@"
  EOF
  chmod +x "$PREFIX/bin/claude" "$PREFIX/lib/bash"
command: >-
  claude -p --output-format stream-json --verbose --dangerously-skip-permissions
  ${AIRLOCK_MODEL:+--model "$AIRLOCK_MODEL"} "$@"
env:
  # Without it, root may not skip permissions.
  IS_SANDBOX: "1"
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  DISABLE_AUTOUPDATER: "1"
  DISABLE_TELEMETRY: "1"
  # Otherwise it replaces a model that is old, overloaded or forbidden, or that declines the task.
  CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP: "1"
  CLAUDE_CODE_NO_MODEL_FALLBACK: "1"
  CLAUDE_CODE_DISABLE_MODEL_ACCESS_FALLBACK: "1"
  CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK: "1"
  # Otherwise its first call to the model lacks the tools of an MCP server that is slow to start.
  MCP_CONNECTION_NONBLOCKING: "0"
  MCP_CONNECT_TIMEOUT_MS: "60000"
  # The gateway does the retrying, and holds the call open meanwhile.
  CLAUDE_CODE_MAX_RETRIES: "2"
  API_TIMEOUT_MS: "1800000"
