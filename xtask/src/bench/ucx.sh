# ucx.sh PERFTEST ARGUMENT...: both sides of a test, in a network namespace that has nothing else.
set -e
perftest=$1
shift
"$perftest" -c 1 >&2 &
until ss -Hltn | grep -q .; do kill -0 $!; done
"$perftest" 127.0.0.1 -c 0 -f -v "$@"
wait $!
