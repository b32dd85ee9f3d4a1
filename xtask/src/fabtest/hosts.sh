# Runs a command beside test hosts: the network namespaces h0, h1 and so on, each with an eth0 (MTU 1500) on one
# bridge. It must have a network and a mount namespace of its own.
#
#   sh hosts.sh HOSTS NETWORK COMMAND [ARGUMENT...]
#
# NETWORK is offload, ipv6, loss=PERCENT, duplication, partition or bottleneck. It fails if its fault hit nothing.
set -eu
hosts=$1 network=$2
shift 2
mount -t tmpfs none /run
ip link set lo up
ip link add name switch up type bridge mcast_snooping 0
ip address add 192.0.2.254/24 dev switch

ports=
for n in $(seq 0 $((hosts - 1))); do
	ip netns add "h$n"
	ip link add name "port$n" master switch up type veth peer name eth0 netns "h$n"
	# Without offload, the bridge sees each datagram by itself, as a wire would.
	[ "$network" = offload ] || ip -n "h$n" link set eth0 gso_max_segs 1
	address="192.0.2.$((n + 1))/24"
	[ "$network" != ipv6 ] || address="2001:db8::$((n + 1))/64 nodad"
	printf 'address add %s dev eth0\nlink set eth0 up\nlink set lo up\n' "$address" | ip -n "h$n" -batch -
	ports="$ports port$n"
done

# Applies a rule to the UDP datagrams at the ingress or the egress of each port, which it may name as PORT.
add_fault() {
	nft 'add table netdev faults; add counter netdev faults hits'
	for port in $ports; do
		echo "add chain netdev faults $port { type filter hook $1 device $port priority 0; }"
		echo "add rule netdev faults $port meta l4proto udp $2" | sed "s/PORT/$port/"
	done | nft -f -
}

has_hit() {
	nft list counter netdev faults hits | grep -q 'packets [1-9]'
}

case $network in
offload | ipv6 | loss=0) exec "$@" ;;
bottleneck)
	tc qdisc add dev port0 root tbf rate 200mbit burst 32k limit 256k
	exec "$@"
	;;
loss=*) add_fault ingress "numgen random mod 100 < ${network#loss=} counter name hits drop" ;;
duplication) add_fault egress 'mark 0 numgen random mod 10 == 0 counter name hits mark set 1 dup to PORT' ;;
partition)
	add_fault ingress 'quota over 200 kbytes counter name hits drop'
	(
		until has_hit; do sleep 0.05; done
		sleep 2
		nft flush table netdev faults
	) &
	;;
*) echo "no such network: $network" >&2 && exit 2 ;;
esac
"$@"
has_hit || { echo "$network hit no datagram" >&2 && exit 1; }
