description: The SWE-agent team's minimal agent
version: 2.4.6
providers: [anthropic, openai, gemini]
needs_model: true
output: mini-swe-agent
replaced_by: [minisweagent, src/minisweagent]
# Every package is pinned, since newer litellm releases break it. Those for its batch runs are left out.
# The base image's Python goes along with its libc, so a task's image needs neither, and keeps its own.
install: |
  site=$PREFIX/lib/site
  pip install --quiet --no-cache-dir --no-deps --target "$site" \
    mini-swe-agent==$VERSION aiohappyeyeballs==2.7.1 aiohttp==3.14.5 aiosignal==1.4.0 annotated-doc==0.0.7 \
    annotated-types==0.8.0 anyio==4.16.0 attrs==26.1.0 boto3==1.45.8 botocore==1.45.8 \
    certifi==2026.10.19.post1 charset-normalizer==3.5.3 click==8.5.1 distro==1.9.0 fastuuid==0.14.0 \
    filelock==4.7.0 frozenlist==1.8.0 fsspec==2026.9.0 h11==0.16.0 hf-xet==1.8.2 httpcore2==2.18.2 \
    httpcore==1.0.9 httpx2==2.18.2 httpx==0.29.0 huggingface-hub==2.8.0 idna==3.22 \
    importlib-metadata==8.9.0 jinja2==3.1.6 jiter==0.21.0 jmespath==1.1.0 \
    jsonschema-specifications==2025.9.1 jsonschema==4.26.0 litellm==1.99.4 markdown-it-py==4.4.0 \
    markupsafe==3.0.4 mdurl==0.1.2 multidict==7.3.0 openai==2.54.0 packaging==26.4 platformdirs==4.16.0 \
    prompt-toolkit==3.0.53 propcache==0.5.4 pydantic-core==2.50.5 pydantic-settings==2.16.4 \
    pydantic==2.14.4 pygments==2.21.1 python-dateutil==4.0.0 python-dotenv==1.2.4 pyyaml==6.0.5 \
    referencing==0.37.0 regex==2026.12.23 requests==2.34.2 rich==15.0.0 rpds-py==2026.9.1 \
    s3transfer==0.19.5 shellingham==1.5.4 sniffio==1.3.1 tenacity==9.2.1 tiktoken==0.14.0 \
    tokenizers==0.23.3 tqdm==4.70.2 truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0 \
    typing-inspection==0.4.5 tzdata==2026.6 urllib3==2.8.1 wcwidth==0.9.6 yarl==1.25.1 zipp==4.1.2
  mkdir "$PREFIX/bin" "$PREFIX/libexec"
  cp -L /usr/bin/python3 "$PREFIX/libexec/python"
  cp -a /usr/lib/python3.* "$PREFIX/lib"
  cp -L $(find "$PREFIX" -name '*.so' -o -name python -type f | xargs ldd | grep -oE '\s/(usr/)?lib[^ ]*' | sort -u) "$PREFIX/lib"
  cat > "$PREFIX/libexec/main.py" <<EOF
  """Runs mini on the prompt on stdin, and prints each message of its trajectory as a line of JSON."""
  import json, sys
  # A checkout from --agent-dir comes first.
  sys.path[:0] = ["/opt/agent/src", "/opt/agent", "$site"]
  lines, sys.stdout = sys.stdout, sys.stderr
  from minisweagent.agents.default import DefaultAgent
  from minisweagent.run.mini import app

  def add_messages(self, *messages, add=DefaultAgent.add_messages):
      for message in messages:
          print(json.dumps(message, default=str), file=lines, flush=True)
      return add(self, *messages)

  DefaultAgent.add_messages = add_messages
  asks = {"--help", "--version"} & set(sys.argv)
  app(["--help"] if asks else [*sys.argv[1:], "--task=" + sys.stdin.buffer.read().decode(errors="replace")])
  EOF
  printf '#!/bin/sh\nexec %s --library-path %s -IS -X utf8 %s "$@"\n' "$PREFIX"/lib/ld-linux* \
    "$PREFIX/lib $PREFIX/libexec/python" "$PREFIX/libexec/main.py" > "$PREFIX/bin/mini-swe-agent"
  chmod +x "$PREFIX/bin/mini-swe-agent"
check: mini-swe-agent --help
# Left alone, litellm uses Responses only at OpenAI's own address, and its bridge to that API hides a tool call
# that follows text. Cost is limited by the gateway.
command: |
  [ "$AIRLOCK_API" != responses ] || class=--model-class=litellm_response
  export ANTHROPIC_API_BASE="$ANTHROPIC_BASE_URL" GEMINI_API_BASE="$GOOGLE_GEMINI_BASE_URL/v1beta"
  mini-swe-agent --agent-class default --model "$AIRLOCK_PROVIDER/$AIRLOCK_BARE_MODEL" $class --cost-limit 0 \
    --config mini.yaml --config model.model_kwargs.timeout=1800 $AIRLOCK_MINI_FLAGS "$@"
env:
  MSWEA_CONFIGURED: "true"
  MSWEA_SILENT_STARTUP: "1"
  MSWEA_COST_TRACKING: ignore_errors
  MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT: "1"
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
  LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS: "True"
