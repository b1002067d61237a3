description: OpenAI's Codex CLI
version: 0.169.0
providers: [openai]
output: codex
# It reads these system-wide paths however it is started, and a home folder can be the workspace.
skills_path: /etc/codex/skills
mcp_path: /etc/codex/config.toml
mcp_format: codex
instructions_path: ~/.codex/AGENTS.md
repo_instructions_paths: [AGENTS.md, AGENTS.override.md]
# The whole package is kept: the default model calls its tools through a sibling of `codex`.
# The wrapper points it at the gateway, also when another program calls it.
install: |
  pip install --quiet --no-cache-dir --no-deps --target "$PREFIX/lib" openai-codex-cli-bin==$VERSION
  mkdir "$PREFIX/bin"
  cat > "$PREFIX/bin/codex" <<EOF
  #!/bin/sh
  exec $PREFIX/lib/codex_cli_bin/bin/codex \$AIRLOCK_CODEX_CONFIG \\
    -c "model_providers.airlock.base_url=\$OPENAI_BASE_URL" \${AIRLOCK_MODEL:+-c "model=\$AIRLOCK_MODEL"} "\$@"
  EOF
  chmod +x "$PREFIX/bin/codex"
# The settings are given again for a build from --agent-dir, which has no wrapper.
# Its own sandbox cannot start in an unprivileged container.
command: >-
  codex $AIRLOCK_CODEX_CONFIG -c "model_providers.airlock.base_url=$OPENAI_BASE_URL"
  exec --json --skip-git-repo-check ${AIRLOCK_CODEX_FLAGS:---dangerously-bypass-approvals-and-sandbox}
  ${AIRLOCK_MODEL:+--model "$AIRLOCK_MODEL"} "$@" -
env:
  # A login shell would drop the image's PATH.
  AIRLOCK_CODEX_CONFIG: >-
    -c model_provider=airlock -c model_providers.airlock.name=airlock
    -c model_providers.airlock.env_key=OPENAI_API_KEY -c model_providers.airlock.wire_api=responses
    -c model_providers.airlock.request_max_retries=0 -c model_providers.airlock.stream_max_retries=2
    -c model_providers.airlock.stream_idle_timeout_ms=1800000 -c features.unbounded_connection_retries=false
    -c allow_login_shell=false -c features.plugins=false -c features.apps=false
    -c check_for_update_on_startup=false -c analytics.enabled=false -c feedback.enabled=false
