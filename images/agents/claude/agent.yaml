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
  sdk=0.2.205
  [ "$VERSION" = 2.1.358 ] || sdk=$(python3 - "$VERSION" <<'END'
  """Prints the release of the SDK that holds this version of the program, which its sources state."""
  import bisect, re, subprocess, sys, tempfile

  def pip(*words):
      return subprocess.run(["pip", *words], check=True, stdout=subprocess.PIPE, text=True).stdout

  def held_by(release):
      folder = tempfile.mkdtemp()
      pip("install", "--no-deps", "--no-binary=claude-agent-sdk", "-t", folder, f"claude-agent-sdk=={release}")
      return re.search('version__ = "(.*)"', open(f"{folder}/claude_agent_sdk/_cli_version.py").read())[1]

  def numbers(version):
      return [int(number) for number in re.findall("[0-9]+", version)]

  listed = re.search("versions: (.*)", pip("index", "versions", "claude-agent-sdk"))[1].split(", ")
  releases = sorted((release for release in listed if numbers(release) >= [0, 1, 8]), key=numbers)
  index = bisect.bisect_left(releases[:-1], numbers(sys.argv[1]), key=lambda each: numbers(held_by(each)))
  if (nearest := held_by(releases[index])) != sys.argv[1]:
      sys.exit(f"No release of claude-agent-sdk holds Claude Code {sys.argv[1]}. Try {nearest}.")
  print(releases[index])
  END
  )
  pip install --quiet --no-cache-dir --no-deps --only-binary :all: --target /tmp/sdk "claude-agent-sdk==$sdk"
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
  # It would send a call again after five minutes of silence.
  API_FORCE_IDLE_TIMEOUT: "0"
  CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS: "1800000"
  CLAUDE_STREAM_IDLE_TIMEOUT_MS: "1800000"
  CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS: "1800000"
