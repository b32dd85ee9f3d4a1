# Starts a rank of efa-fabtest, under Wine if its number is odd: sh rank.sh NUMBER LINUX_PROGRAM ARGUMENT...
number=$1 linux=$2
shift 2
if [ $((number % 2)) = 1 ]; then exec wine "$WINDOWS_PROGRAM" "$@"; else exec "$linux" "$@"; fi
