# Starts a rank of efa-fabtest, as `$RUNNER $FOREIGN` if its number is odd: sh rank.sh NUMBER PROGRAM ARGUMENT...
number=$1 native=$2
shift 2
if [ $((number % 2)) = 1 ]; then exec "$RUNNER" "$FOREIGN" "$@"; else exec "$native" "$@"; fi
