description: Mistral's Vibe
version: 3.0.3
protocol: acp
providers: [openai, anthropic]
needs_model: true
instructions_path: ~/.vibe/AGENTS.md
repo_instructions_paths: [AGENTS.md]
skills_path: ~/.vibe/skills
# It pins a release of certifi that not every mirror has.
pypi: {packages: [mistral-vibe==$VERSION], commands: [vibe-acp], overrides: [certifi], as_of: "2026-12-30"}
replaced_by: [vibe-acp, bin/vibe-acp]
# It reads a repo's AGENTS.md only in a folder that it trusts.
command: |
  case $AIRLOCK_API in
    messages) style=anthropic base=$ANTHROPIC_BASE_URL key=ANTHROPIC_API_KEY ;;
    responses) style=openai-responses base=$OPENAI_BASE_URL key=OPENAI_API_KEY ;;
    *) style=openai base=$OPENAI_BASE_URL key=OPENAI_API_KEY ;;
  esac
  quoted() { printf '"%s"' "$(printf %s "$1" | sed 's/["\\]/\\&/g')"; }
  mkdir -p ~/.vibe
  echo "trusted = [$(quoted "$PWD")]" > ~/.vibe/trusted_folders.toml
  cat > ~/.vibe/config.toml <<END
  providers = [{name = "airlock", api_style = "$style", api_base = "$base", api_key_env_var = "$key"}]
  models = [{name = $(quoted "$AIRLOCK_BARE_MODEL"), provider = "airlock", alias = "airlock"}]
  END
  vibe-acp
env:
  VIBE_ACTIVE_MODEL: airlock
  VIBE_ENABLE_TELEMETRY: "false"
  VIBE_ENABLE_UPDATE_CHECKS: "false"
  VIBE_ENABLE_AUTO_UPDATE: "false"
  VIBE_ENABLE_CONNECTORS: "false"
  VIBE_EXPERIMENTS__ENABLE: "false"
  # A call for a title would race with the end of the trial.
  VIBE_SESSION_LOGGING__GENERATE_TITLES: "false"
  # The gateway does the retrying, and holds the call open meanwhile.
  VIBE_API_TIMEOUT: "1800"
  VIBE_API_STREAM_IDLE_TIMEOUT: "1800"
  VIBE_API_RETRY_MAX_ELAPSED_TIME: "5"
