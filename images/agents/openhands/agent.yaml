description: The OpenHands CLI
version: 1.16.0
protocol: acp
providers: [anthropic, openai, gemini]
needs_model: true
# It always loads a skill that is a plain file with no triggers.
instructions_path: ~/.openhands/skills/instructions.md
repo_instructions_paths: [AGENTS.md, /AGENT.md, /CLAUDE.md, /GEMINI.md, /.cursorrules]
skills_path: ~/.agents/skills
pypi: {packages: [openhands==$VERSION], commands: [openhands], as_of: "2026-12-30"}
# Over ACP it takes its model only from a settings file.
install: |
  cat > "$PREFIX/libexec/main.py" <<'END'
  """Starts OpenHands, with the settings of its default agent and the trial's model."""
  import asyncio, os
  from openhands.sdk import LLM
  from openhands.sdk.skills import skill
  from openhands_cli.acp_impl.events import shared_event_handler as events
  from openhands_cli.entrypoint import main
  from openhands_cli.stores.agent_store import AgentStore
  from openhands_cli.utils import get_default_cli_agent

  env = os.environ
  provider, name = env["AIRLOCK_PROVIDER"], env["AIRLOCK_BARE_MODEL"]
  gemini_url = env.get("GOOGLE_GEMINI_BASE_URL", "") + "/v1beta"
  url = gemini_url if provider == "gemini" else env.get(f"{provider.upper()}_BASE_URL")
  key = env.get(f"{provider.upper()}_API_KEY")
  # The gateway does the retrying, and holds the call open meanwhile.
  llm = LLM(model=f"{provider}/{name}", api_key=key, base_url=url, usage_id="agent", num_retries=2, timeout=1800)
  LLM.uses_responses_api = lambda self: env["AIRLOCK_API"] == "responses"
  AgentStore().save(get_default_cli_agent(llm))
  # With a network it would download that day's public skills, and so differ from run to run.
  skill.load_public_skills = lambda *_, **__: []

  def tool_name(tool_name, action=None, **_):
      return f"mcp__{tool_name}" if type(action).__name__ == "MCPToolAction" else tool_name

  # Its titles leave out the tool's name, and it would report its system prompt as the model's reasoning.
  events.get_tool_title = tool_name
  events.SharedEventHandler.handle_system_prompt = lambda *_: asyncio.sleep(0)
  main()
  END
  printf '#!/bin/sh\nexec %s %s "$@"\n' "$PREFIX/libexec/python" "$PREFIX/libexec/main.py" > "$PREFIX/bin/openhands"
command: openhands acp --always-approve "$@"
env:
  OPENHANDS_SUPPRESS_BANNER: "1"
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
  LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS: "True"
