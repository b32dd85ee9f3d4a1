# Runs one of libfabric's fabtests under `efa emu`. It must be in a network namespace of its own,
# since the programs listen on every address.
#
#   sh upstream.sh one|two EFA SERVER_SETTING CLIENT_SETTING PROGRAM [ARGUMENT...]
set -eu
sides=$1 efa=$2 server_setting=$3 client_setting=$4
shift 4
ip link set lo up

if [ "$sides" = one ]; then
	exec env "$server_setting" "$efa" emu -- "$@"
fi

env "$server_setting" "$efa" emu --host 1 -- "$@" -E=9228 -O 127.0.0.1 &
server=$!
# 0A is the state LISTEN.
until grep -qs ' 0A ' /proc/net/tcp /proc/net/tcp6; do
	kill -0 "$server"
	sleep 0.02
done
env "$client_setting" "$efa" emu --host 2 -- "$@" -E=9228 127.0.0.1
wait "$server"
