#!/usr/bin/env bash
# Asks over plain HTTP for a refund, for the same one again, and for one that is too large.
set -euo pipefail

post() {
  curl --silent --show-error --fail --noproxy '*' "$WARDKEY_URL/v1/$1" \
    --header "Authorization: Bearer $WARDKEY_KEY" --data "$2"
}

refund() {
  local claim answer
  claim=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
  answer=$(post actions '{"session": "'"$1"'", "tool": "refund", "claim": "'"$claim"'",
    "arguments": {"order": "'"$2"'", "amount": '"$3"'}}')
  if [[ $answer == *'"granted":true'* && $answer =~ act_[[:alnum:]]+ ]]; then
    echo "$2 $3" >>payments.txt
    post "actions/${BASH_REMATCH[0]}/result" '{"claim": "'"$claim"'", "status": "returned", "result": "paid"}' >/dev/null
  fi
}

refund chat-1 A-1 15
refund chat-2 A-1 15
refund chat-3 A-2 500
