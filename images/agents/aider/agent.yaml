description: aider, the pair programmer
version: 0.86.2
providers: [anthropic, openai, gemini]
needs_model: true
output: events
instructions_path: ~/.aider/CONVENTIONS.md
pypi: {packages: [aider-chat==$VERSION], as_of: "2026-12-30"}
install: |
  cat > "$PREFIX/libexec/main.py" <<'END'
  """Runs aider, and prints its replies, edits and commands as events."""
  import itertools, json, os, sys

  lines, sys.stdout = sys.stdout, sys.stderr
  from aider import commands, io, main, models, repomap
  from aider.coders import base_coder

  Coder = base_coder.Coder
  numbers = itertools.count(1)
  replies = [""]

  def emit(event, **data):
      print(json.dumps({"event": event, **data}), file=lines, flush=True)

  def add_reply(self, add=Coder.add_assistant_reply_to_cur_messages):
      replies.append(self.partial_response_content)
      emit("message", text=replies[-1])
      return add(self)

  def apply_updates(self, apply=Coder.apply_updates):
      edited = apply(self)
      if edited or self.reflected_message:
          number = next(numbers)
          emit("tool_call", id=number, name="edit", arguments={"paths": sorted(edited)})
          emit("tool_result", id=number, text=self.reflected_message, is_error=self.reflected_message)
      return edited

  def run_cmd(command, run=base_coder.run_cmd, **options):
      number = next(numbers)
      emit("tool_call", id=number, name="shell", arguments={"command": command})
      code, output = run(command, **options)
      emit("tool_result", id=number, text=output, is_error=code)
      return code, output

  def confirm_ask(self, *question, ask=io.InputOutput.confirm_ask, **options):
      # --yes-always alone declines every shell command.
      return ask(self, *question, **options | {"explicit_yes_required": False})

  Coder.add_assistant_reply_to_cur_messages, Coder.apply_updates = add_reply, apply_updates
  base_coder.run_cmd, io.InputOutput.confirm_ask = run_cmd, confirm_ask
  # A prompt that starts with / or ! stays text, and neither a cache nor a browser is any part of the work.
  commands.Commands.is_command = lambda self, text: False
  io.InputOutput.offer_url = lambda *_, **__: False
  repomap.RepoMap.TAGS_CACHE_DIR = os.path.expanduser("~/.aider/tags")
  # With a network it would download that day's facts about models, and so differ from run to run.
  models.ModelInfoManager._update_cache = lambda self: None
  # The gateway does the retrying.
  base_coder.RETRY_TIMEOUT = models.RETRY_TIMEOUT = 0.5

  code = main.main()
  # It exits with 0 after a call that failed.
  if code or not replies[-1]:
      sys.exit(code or 1)
  emit("final", text=replies[-1])
  END
  printf '#!/bin/sh\nexec %s %s "$@"\n' "$PREFIX/libexec/python" "$PREFIX/libexec/main.py" > "$PREFIX/bin/aider"
  chmod +x "$PREFIX/bin/aider"
check: aider --version
command: |
  export ANTHROPIC_API_BASE="$ANTHROPIC_BASE_URL" OPENAI_API_BASE="$OPENAI_BASE_URL"
  export GEMINI_API_BASE="$GOOGLE_GEMINI_BASE_URL/v1beta"
  model=$AIRLOCK_PROVIDER/$AIRLOCK_BARE_MODEL
  mkdir -p ~/.aider
  [ ! -f ~/.aider/CONVENTIONS.md ] || set -- --read ~/.aider/CONVENTIONS.md "$@"
  aider --model "$model" --weak-model "$model" --message-file "$AIRLOCK_PROMPT_FILE" --yes-always --timeout 1800 \
    --chat-history-file ~/.aider/chat.md --input-history-file ~/.aider/input --no-auto-commits --no-dirty-commits \
    --no-gitignore --no-detect-urls --no-pretty --no-fancy-input --no-check-update --no-show-release-notes \
    --no-show-model-warnings --no-analytics "$@"
env:
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
  LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS: "True"
