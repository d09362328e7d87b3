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
  # <- mastra.md: key create
  ln -s "$ROOT/node_modules" . && cp "$ROOT/tests/docs/package.json" .
  node snippets.ts
}

scenario_python() {
  agents
  # <- pydantic-ai.md: key create
  python snippets.py
}

scenario_types() {
  ln -s "$ROOT/node_modules" . && cp "$ROOT/tests/docs/package.json" .
  tsc --noEmit --strict --skipLibCheck --target es2023 --module nodenext --types node snippets.ts
}

scenario_demos() {
  # <- README.md: -- demo
  # <- console.md: demo --serve
}

scenario_shells() {
  # <- install.md: wardkey completions
  complete -p wardkey
  has properties cat wardkey.schema.json
}

scenario_readme() {
  # <- README.md: --path crates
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
  # <- README.md: OPENAI_BASE_URL
  ask
  # <- gateway.md: OPENAI_BASE_URL
  ask
}

scenario_tools() {
  shop && desktop_config
  act book '{}'
  # <- README.md: --mcp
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
  # <- console.md: invite
  cp wardkey.toml draft.toml
  # <- policy.md: policy try
  propose undeclared '{}'
  # <- policy.md: --observed
  has tools.undeclared cat wardkey.toml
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
  # <- evidence.md: wardkey verify
  # <- evidence.md: wardkey audit
  echo "$(openssl rand -hex 32) ann" >reviewers.txt
  # <- console.md: --reviewers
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

scenario_loopgrid() {
  configure
  curl() { command curl --fail-with-body "$@" >answer; }
  # <- loopgrid.md: wardkey serve
  as_admin && wardkey public-key >key.pem
  LOOPGRID_KEY=$(field api_key <answer) python snippets.py loopgrid
  # <- loopgrid.md: wardkey verify
}

"$1"
