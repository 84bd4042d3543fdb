# Runs vLLM until it fails or this script's input closes, and then takes it down.
# Glasshound holds the other end of that input, so the container goes even if Glasshound is killed.
# sh run.sh PROJECT LAST_COMPOSE_FILE_AS_TEXT [COMPOSE OPTIONS]
project=$1 model=$2
shift 2
exec 3<&0

printf %s "$model" | docker compose --project-name "$project" "$@" --file - up --abort-on-container-exit --no-log-prefix &
up=$!
{ read -r _ <&3; kill "$up"; } 2>/dev/null &
watcher=$!

wait "$up" 2>/dev/null
kill "$watcher" 2>/dev/null
exec docker compose --project-name "$project" down >/dev/null 2>&1
