# These patterns give hints from the end of a failed trial's output. Each matches a provider's or a system's
# exact message, because a bare 429 or "timed out" is as likely to be a line number or the task's subject.
version: "1.0"
patterns:
  - name: tool_call_rejected
    category: provider_bug
    pattern: 'missing a thought_signature|`?tool_use`? ids were found without|MALFORMED_FUNCTION_CALL'
    description: The provider and the agent disagree on the form of a tool call.
  - name: rate_limit
    category: transient
    pattern: '"(rate_limit_error|rate_limit_exceeded|RESOURCE_EXHAUSTED)"|API Error: 429\b'
    description: The provider limited the rate of calls. Try fewer --jobs.
  - name: model_overloaded
    category: transient
    pattern: '"overloaded_error"|API Error: 5\d\d\b|the model is overloaded'
    description: The provider was overloaded.
  - name: bad_key
    category: auth
    pattern: '"(authentication_error|invalid_api_key)"|API key not valid|please run /login'
    description: The agent's key or login was missing or refused.
  - name: refusal
    category: policy
    pattern: '"stop_reason": ?"refusal"|"finish_reason": ?"content_filter"|content_policy_violation'
    description: The model or its provider refused the request.
  - name: no_network
    category: environment
    pattern: 'temporary failure in name resolution|could not resolve host|getaddrinfo (ENOTFOUND|EAI_AGAIN)'
    description: Something wanted the network. Install it in the image, or list its host under `network`.
  - name: missing_program
    category: environment
    pattern: ': command not found$|sh: \d+: \S+: not found$'
    description: A program is not in the task's image.
  - name: machine_limit
    category: environment
    pattern: 'no space left on device|fork: (retry: )?resource temporarily unavailable|sh: \d+: cannot fork'
    description: The container ran out of disk or of processes.
  - name: agent_flags
    category: harness
    pattern: 'error: (unknown option|unexpected argument) .--'
    description: A program was started with a flag that its version does not know.
  - name: context_full
    category: task_failure
    pattern: 'prompt is too long|context_length_exceeded'
    description: The conversation outgrew the model's context.
