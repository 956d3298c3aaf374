#!/usr/bin/env bash
# Prompts examples/c/agent.c over its standard streams, restarts it, loads the session and prompts again.
# Usage: drive-agent.sh AGENT DIRECTORY
set -euo pipefail
agent=$1 directory=$2

start() {
    rm -f "$directory".{in,out}
    mkfifo "$directory".{in,out}
    "$agent" "$directory" <"$directory.in" >"$directory.out" &
    exec 3>"$directory.in" 4<"$directory.out"
    request initialize '"protocolVersion":1'
}

stop() {
    exec 3>&-
    wait $!
}

# Leaves in `heard` every line up to the response.
request() {
    echo "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"$1\",\"params\":{$2}}" >&3
    local line=
    heard=
    until [[ $line == *'"id":1,'* ]]; do
        read -r -t 60 line <&4
        heard+=$line
    done
}

expect() {
    [[ $heard =~ $1 ]] || { echo "expected $1 in: $heard" >&2 && exit 1; }
}

start
request session/new '"cwd":"/","mcpServers":[]'
expect '"sessionId":"[^"]+"'
session=${BASH_REMATCH[0]}
request session/prompt "$session"',"prompt":[{"type":"text","text":"hello there"}]'
expect '"hello ".*"there".*turn 1.*end_turn'
stop

start
request session/load "$session"',"cwd":"/","mcpServers":[]'
expect 'hello there.*"hello ".*turn 1.*"result"'
request session/prompt "$session"',"prompt":[{"type":"text","text":"again"}]'
expect '"again".*turn 2.*end_turn'
stop
echo "prompted, restarted, loaded and prompted again"
