# Runs one of libfabric's fabtests, under `efa emu` unless EFA is empty. It must be in a network
# namespace of its own, since the programs listen on every address.
#
#   sh upstream.sh one|two EFA SERVER_SETTING CLIENT_SETTING PROGRAM [ARGUMENT...]
set -eu
sides=$1 efa=$2 server_setting=$3 client_setting=$4
shift 4
ip link set lo up

on_host() {
	host=$1 setting=$2
	shift 2
	[ -z "$efa" ] || set -- "$efa" emu --world "upstream-$$" --host "$host" -- "$@"
	exec env "$setting" "$@"
}

if [ "$sides" = one ]; then
	on_host 1 "$server_setting" "$@"
fi

on_host 1 "$server_setting" "$@" -E=9228 -O 127.0.0.1 &
server=$!
# 0A is the state LISTEN.
until grep -qs ' 0A ' /proc/net/tcp /proc/net/tcp6; do
	kill -0 "$server"
	sleep 0.02
done
(on_host 2 "$client_setting" "$@" -E=9228 127.0.0.1)
wait "$server"
