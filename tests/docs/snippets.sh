# The docs' shell blocks in their settings. test_docs.py says how this file is filled in and run.
set -Eeuo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
export WARDKEY_URL=http://127.0.0.1:7341

ran() { echo "$1" >>"$RAN"; }

# has TEXT COMMAND...: the command succeeds, and prints the text.
has() {
  local output
  output=$("${@:2}")
  grep -qF -- "$1" <<<"$output" || { echo "no '$1' in: $output" && false; }
}

eventually() {
  for _ in {1..300}; do "$@" &>/dev/null && return || sleep 0.1; done
  "$@"
}

# What would keep a terminal goes to the background, once it has printed its address.
background() {
  : >"$1.log"
  "${@:2}" >>"$1.log" 2>&1 &
  for _ in {1..600}; do
    grep -qE 'http://(127.0.0.1|localhost)' "$1.log" && return
    kill -0 $! && sleep 0.05 || break
  done
  cat "$1.log" && false
}

wardkey() {
  case "$*" in
  *--listen*) background "$1" bin/wardkey "$@" ;;
  serve*) background serve bin/wardkey "$@" --listen 127.0.0.1:7341 ;;
  witness*) background witness bin/wardkey "$@" --listen 127.0.0.1:7342 ;;
  demo*--serve*) background demo bin/wardkey "$@" ;;
  *) bin/wardkey "$@" ;;
  esac
}

# The binary is built already, and this is one of the checks.
cargo() { if [ "$1" = run ]; then all="$*" && wardkey ${all#* -- }; fi; }
scripts/test() { :; }
scripts/test-quick() { :; }
scripts/test-long() { :; }

as_admin() { export WARDKEY_KEY=$(cat wardkey-data/admin.key); }

# The shop's policy, and its scripted provider.
configure() {
  background provider node "$ROOT/tests/docs/provider.js"
  export PROVIDER=$(cat provider.log) PROVIDER_KEY=provider-key
  sed "s|\$PROVIDER|$PROVIDER|" "$ROOT/tests/docs/wardkey.toml" >wardkey.toml
}

shop() {
  configure && wardkey serve && as_admin
  AGENT=$(wardkey key create support --role agent)
}

post() { curl -sS --fail-with-body "$WARDKEY_URL$1" -H "Authorization: Bearer $AGENT" -d "$2"; }
field() { grep -oP "\"$1\": ?\"\K[^\"]+" | sed -n 1p; }

# propose TOOL ARGUMENTS: the agent asks, in a run of its own. ID is then the action.
propose() {
  CLAIM=$(openssl rand -hex 16)
  ID=$(post /v1/actions '{"session": "'$CLAIM'", "run": "run", "claim": "'$CLAIM'", "tool": "'$1'", "arguments": '"$2}" | field id)
}

# act TOOL ARGUMENTS [STATUS]: it also reports the result.
act() {
  propose "$1" "$2"
  post "/v1/actions/$ID/result" '{"claim": "'$CLAIM'", "status": "'"${3:-returned}"'", "result": {"id": "1"}}'
}

desktop_config() {
  echo '{"mcpServers": {"shop": {"command": "node", "args": ["'"$ROOT"'/tests/mcp/servers/shop.js", "stdio"], "env": {"SHOP": "old"}}}}' \
    >claude_desktop_config.json
}

agents() {
  shop
  export REVIEWER_KEY=$(wardkey key create desk --role reviewer)
  export TRAINEE_KEY=$(wardkey key create trainee --role agent)
  export BLOCKED_KEY=$(wardkey key create blocked --role agent)
}

scenario_typescript() {
  agents
  # <- adapters.md: key create
  ln -s "$ROOT/node_modules" . && cp "$ROOT/tests/docs/package.json" .
  node snippets.ts
}

scenario_python() {
  agents
  # <- adapters.md: key create
  python snippets.py
}

scenario_types() {
  ln -s "$ROOT/node_modules" . && cp "$ROOT/tests/docs/package.json" .
  tsc --noEmit --strict --skipLibCheck --target es2023 --module nodenext --types node snippets.ts
}

# A server that sends notices, with the conformance suite's policy: the amount says who is asked.
noticing() {
  # notices.toml <- adapters.md: [notices.
  cat "$ROOT/tests/conformance/wardkey.toml" notices.toml >wardkey.toml
  export NOTICE_SECRET=whsec_$(openssl rand -base64 32)
  wardkey serve && as_admin
  export REVIEWER_KEY=$(wardkey key create desk --role reviewer)
  # <- adapters.md: key create
}

scenario_python_client() {
  noticing
  python snippets_clients.py
}

scenario_typescript_client() {
  noticing
  ln -s "$ROOT/node_modules" . && cp "$ROOT/tests/docs/package.json" .
  tsc --noEmit --strict --skipLibCheck --target es2023 --module nodenext --types node snippets_clients.ts
  node snippets_clients.ts
}

scenario_mastra_notices() {
  configure && noticing
  ln -s "$ROOT/node_modules" . && cp "$ROOT/tests/docs/package.json" .
  tsc --noEmit --strict --skipLibCheck --target es2023 --module nodenext --types node snippets_mastra_notices.ts
  node snippets_mastra_notices.ts
}

scenario_vercel_ai() {
  configure && noticing
  ln -s "$ROOT/node_modules" . && cp "$ROOT/tests/docs/package.json" .
  tsc --noEmit --strict --skipLibCheck --target es2023 --module nodenext --types node snippets_vercel_ai.ts
  node snippets_vercel_ai.ts
}

scenario_python_frameworks() {
  configure && cp "$ROOT/tests/conformance/wardkey.toml" .
  wardkey serve && as_admin
  export REVIEWER_KEY=$(wardkey key create desk --role reviewer)
  WARDKEY_KEY=$(wardkey key create support --role agent) python snippets_python_frameworks.py
}

scenario_demos() {
  # <- README.md: -- demo
  # <- CONTRIBUTING.md: cargo build
  # <- console.md: demo --serve
}

scenario_shells() {
  # <- install.md: wardkey completions
  complete -p wardkey
  has properties cat wardkey.schema.json
}

scenario_readme() {
  # <- README.md: --path crates
  # quoted.toml <- README.md: [tools.refund]
  if grep . quoted.toml | grep -vxFf wardkey.toml; then false; fi
  # <- README.md: key create
  as_admin
  AGENT=$(wardkey key create support --role agent)
  propose refund '{"order": "A-1", "amount": 80}'
  # <- README.md: --approve
  has allowed wardkey actions show "$ID"
}

scenario_gateway() {
  shop
  WARDKEY_KEY=$AGENT
  ask() {
    has Done. curl -sS "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" \
      -d '{"model": "gpt-5.2", "messages": [{"role": "user", "content": "Hello"}]}'
    unset OPENAI_BASE_URL OPENAI_API_KEY
  }
  # <- gateway.md: OPENAI_BASE_URL
  ask
}

scenario_tools() {
  shop
  act book '{}'
  wardkey undo "$ID" --run
  has release wardkey actions --state returned
  act book '{}'
  # <- undo.md: --dry-run
}

scenario_pins() {
  desktop_config
  # <- mcp.md: --mcp
  wardkey serve && as_admin
  eventually has shop_ wardkey tools
  sed -i 's/"old"/"new"/' wardkey.toml
  eventually has approve wardkey tools
  DIGEST=$(wardkey tools --json | grep -oP '"(pending|digest)": ?"\K[^"]+' | sed -n 1p)
  # <- mcp.md: tools approve
}

scenario_actions() {
  configure
  # <- operating.md: wardkey serve
  as_admin
  AGENT=$(wardkey key create support --role agent)
  act refund '{"order": "A-2", "amount": 15}' failed
  # <- actions.md: reconcile
  has reconciled wardkey actions show "$ID"
  # <- actions.md: halt
  # <- actions.md: wardkey runs
  # <- console.md: invite
  cp wardkey.toml draft.toml
  # <- policy.md: policy try
  propose undeclared '{}'
  echo '{"tools": [{"name": "list_orders", "inputSchema": {"type": "object"}}]}' >tools.json
  # <- policy.md: --observed
  has tools.undeclared cat wardkey.toml
  has tools.list_orders cat wardkey.toml
  wardkey check

  # The reader takes ID from the first answer.
  curl() { command curl --fail-with-body "$@" >answer && ID=$(field id <answer); }
  # <- api.md: /v1/actions
  has re_1 wardkey actions show "$ID"
}

scenario_evidence() {
  shop
  local server=$!
  act refund '{"order": "A-1", "amount": 15}'
  # <- evidence.md: wardkey verify ID
  # <- evidence.md: --complete
  # <- evidence.md: --csv
  has end_user cat actions.csv
  # <- deployment.md: wardkey events
  has decision_created cat events.jsonl
  # <- evidence.md: wardkey audit
  echo "$(openssl rand -hex 32) ann" >reviewers.txt
  # <- console.md: --reviewers
  post /v1/actions '{"session": "chat-2", "end_user": "c-42", "tool": "refund", "arguments": {"order": "A-2", "amount": 15}}'
  {
    # <- evidence.md: wardkey erase
  } >printed
  has 'Sessions: 1. Actions: 1' cat printed
  # <- recovery.md: wardkey backup
  # <- trust.md: wardkey rotate
  kill "$server" && wait "$server"
  mv wardkey-data lost
  # <- recovery.md: wardkey restore
  test -f wardkey-data/ledger.sqlite
}

scenario_witnesses() {
  shop
  # <- trust.md: wardkey witness
  mv witness.log first.log
  wardkey witness --name second.example.org --logs logs.txt --data second --listen 127.0.0.1:7343
  grep -ohP '\S+\.example\.org\+\S+' first.log witness.log | uniq >witnesses.txt
  printf '[[log.witnesses]]\nurl = "%s"\nkey = "%s"\n' http://127.0.0.1:7342 "$(sed -n 1p witnesses.txt)" \
    http://127.0.0.1:7343 "$(sed -n 2p witnesses.txt)" >>wardkey.toml
  act refund '{"order": "A-1", "amount": 15}'
  eventually has second.example.org wardkey checkpoint
  wardkey checkpoint >kept.txt && wardkey public-key >key.pem && wardkey export "$ID"
  # <- trust.md: --witnesses
}

scenario_limited_keys() {
  shop
  act refund '{"order": "A-1", "amount": 15}'
  # <- identity.md: wardkey invite
  # <- identity.md: --expires-at
  has 2099-04-01 wardkey key list
  printf '%s\n' '[tools.refund]' '[[rules]]' 'id = "all"' 'tools = ["refund"]' 'then = "allow"' >draft.toml
  # <- identity.md: --role deployer
  echo '[tools.refund]' >draft.toml
  if WARDKEY_KEY=$DEPLOY_KEY wardkey policy try draft.toml --fail-on-change; then false; fi
}

# The links are only made here. tests/identity opens them.
scenario_connections() {
  # tracker.toml <- identity.md: [mcp.tracker]
  # calendar.toml <- identity.md: [mcp.calendar]
  background oauth node "$ROOT/tests/docs/oauth-server.js" 7342
  sed -E 's|https://\w+.example.com|http://127.0.0.1:7342|' tracker.toml calendar.toml >wardkey.toml
  wardkey serve && as_admin
  {
    # <- identity.md: wardkey connect tracker
    # <- identity.md: wardkey connect calendar
  } >printed
  has 2 grep -c '/connect?link=' printed
}

scenario_locked_keys() {
  wardkey init && wardkey serve
  kill $! && wait $!
  printf '#!/bin/sh\necho %s\n' "$(openssl rand -hex 32)" >bin/vault && chmod +x bin/vault
  # <- identity.md: wardkey lock
  has admin wardkey key list
  if grep -rF "$WARDKEY_KEY" wardkey-data; then false; fi
}

scenario_loopgrid() {
  configure
  curl() { command curl --fail-with-body "$@" >answer; }
  # <- loopgrid.md: wardkey serve
  as_admin && wardkey public-key >key.pem
  LOOPGRID_KEY=$(field api_key <answer) python snippets.py loopgrid
  # <- loopgrid.md: wardkey verify
}

# shows FILE: FILE has the lines of the file `expected`, in their order. There, … stands for any text.
shows() { python snippets.py shows expected "$1"; }

# model_says REPLIES: starts a provider that gives those replies in turn, and makes it the upstream in
# wardkey.toml. A request finds its replies by having MODEL as its model's name.
model_says() {
  background provider node -e "import('$ROOT/tests/support/provider/server.js')
    .then((server) => server.startProvider()).then(({ url }) => console.log(url))"
  PROVIDER=$(cat provider.log)
  SCRIPT=$(curl -sS "$PROVIDER/scripts" -d "{\"replies\": [$1]}" | field id)
  MODEL=gpt-5.2-$SCRIPT
  sed -i "s|https://api.openai.com|$PROVIDER|" wardkey.toml
  export OPENAI_API_KEY=provider-key
}

calls() { echo "{\"calls\": [{\"name\": \"$1\", \"arguments\": $2}]}"; }
says() { echo "{\"text\": \"$1\"}"; }

# Waits until a call is held. ID is then its action.
await_held() {
  eventually has act_ wardkey actions --state pending
  ID=$(wardkey actions --state pending --json | field id)
}

scenario_support_chat() {
  # <- support-chat.md: wardkey init
  # added.toml <- support-chat.md: [upstreams.openai]
  cat added.toml >>wardkey.toml
  printf '[gateway]\nhold_seconds = 0\n' >>wardkey.toml
  model_says "
    $(calls refund '{"order": "A-1", "amount": 15}'), $(says 'I have refunded $15.'),
    $(calls refund '{"order": "A-2", "amount": 500}'), $(says 'That is more than I may refund.'),
    $(calls refund '{"order": "A-3", "amount": 80}'), $(says 'A colleague has to approve that refund.'),
    $(calls refund '{"order": "A-3", "amount": 80}'), $(says 'Yes, and I have refunded $80.'),
    $(calls read_ticket '{"ticket": "T-1"}'), $(calls refund '{"order": "B-7", "amount": 19}'),
    $(says 'The refund that the ticket asks for needs an approval.'),
    $(calls refund '{"order": "A-4", "amount": 10}'), $(says 'Done.')"
  # <- support-chat.md: wardkey serve
  # <- support-chat.md: key create
  has -rw------- ls -l support.key
  # chat.py <- support-chat.md: import json
  sed -i "s/gpt-5.2/$MODEL/" chat.py

  # The chat keeps running, and reads what `converse` types.
  mkfifo keyboard && exec 3<>keyboard
  pip() { :; }
  python() { command python -u "$@" <keyboard >>screen & }
  # <- support-chat.md: python chat.py
  unset -f python
  # Types each line of `expected` that begins with >, and checks that the other lines come back.
  converse() {
    local line
    : >screen
    while read -r line <&4; do
      if [[ $line == '> '* ]]; then echo "$line" >>screen && echo "${line#> }" >&3; fi
      if [[ $line == agent:* ]]; then eventually has "$line" cat screen; fi
    done 4<expected
    shows screen
  }

  # expected <- support-chat.md: > Refund $15
  converse
  # expected <- support-chat.md: > Refund $80
  converse
  await_held
  # <- support-chat.md: --approve
  # expected <- support-chat.md: > Is it approved
  converse
  # expected <- support-chat.md: > Please deal
  converse
  await_held
  wardkey review >printed
  # expected <- support-chat.md: held after untrusted input
  sed -i 's/^/…/; s/$/…/' expected
  shows printed
  # <- support-chat.md: --reject
  printf '%s\n' '> Refund $10 for order A-4' '[paid $10 for A-4]' 'agent: Done.' >expected
  converse

  curl -sS "$PROVIDER/scripts/$SCRIPT" >seen.json
  has '[EMAIL_' cat seen.json
  if grep pat@example.com seen.json; then false; fi
}

scenario_coding_agent() {
  # wardkey.toml <- coding-agent.md: [upstreams.openai]
  local patch='*** Begin Patch\n*** Update File: sum.js\n@@\n-a - b\n+a + b\n*** End Patch'
  model_says "
    $(calls read '{"filePath": "sum.js"}'), $(calls bash '{"command": "npm test"}'),
    $(calls apply_patch '{"patchText": "'"$patch"'"}'), $(calls bash '{"command": "npm test"}'),
    $(calls bash "{\"command\": \"git commit -am 'Fix the sum'\"}"), $(says Committed.),
    $(calls bash '{"command": "git push --force"}'), $(calls webfetch '{"url": "'"$WARDKEY_URL"'/healthz"}'),
    $(says Stopped.)"
  # <- coding-agent.md: wardkey serve
  {
    # <- coding-agent.md: key create
  } >coder.key
  export CODER_KEY=$(cat coder.key)
  # opencode.json <- coding-agent.md: "provider"
  sed -i "s/gpt-5.2/$MODEL/" opencode.json

  # The real opencode belongs to the long tier, in tests/agents. This stands in for it.
  opencode() { python snippets.py opencode "${@: -1}" & }
  # <- coding-agent.md: Make the tests pass
  await_held
  {
    # <- coding-agent.md: what waits
  } >printed
  # expected <- coding-agent.md: Arguments
  shows printed
  # <- coding-agent.md: --approve
  wait $!
  {
    # <- coding-agent.md: wardkey actions
  } >printed
  # expected <- coding-agent.md: PROPOSED
  shows printed

  # <- coding-agent.md: --continue
  await_held
  has 'held after untrusted input' wardkey review "$ID" --reject
  wait $!
  has bash wardkey actions --state denied

  # codex.toml <- coding-agent.md: codex@1
  printf '%s\n' '[[examples]]' 'tool = "exec_command"' 'args = { cmd = "git push" }' 'expect = "review"' >>codex.toml
  wardkey check codex.toml
}

scenario_audit() {
  # <- audit.md: wardkey serve
  # <- audit.md: key create
  # <- audit.md: wardkey public-key
  # <- audit.md: openssl rand
  await_held
  # <- audit.md: --approve
  # <- audit.md: --end-user
  # <- audit.md: saves ledger.jsonl
  {
    # <- audit.md: wardkey verify
  } >printed
  # expected <- audit.md: What happened
  shows printed
  {
    # <- audit.md: wardkey audit ledger.jsonl
  } >printed
  # expected <- audit.md: Not checked
  shows printed
  {
    # <- audit.md: forged.jsonl
  } >printed
  # expected <- audit.md: INVALID
  shows printed
  # <- audit.md: next.txt
  test ! -e next.txt
  has -rw------- ls -l latest.jsonl
}

"$1"
