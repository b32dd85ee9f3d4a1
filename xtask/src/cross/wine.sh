# Cases of efa-fabtest under Wine: sh wine.sh WINDOWS_PROGRAM LINUX_PROGRAM. It needs a network namespace of its own.
set -eu
windows=$1 linux=$2

# The two systems are different hosts to each other, so loopback's own address would be refused.
ip link set lo up
ip address add 192.0.2.1/32 dev lo
export FI_EFA_UDP_IFACE=192.0.2.1

# Wine's services would otherwise inherit the pipes of the first rank, and keep them open.
wineserver --persistent=60
wineboot

for case in bandwidth-tagged rma all-to-all blocking-wait sender-exits receiver-closes sender-killed receiver-killed; do
	echo "Windows with Windows: shm $case"
	wine "$windows" run shm $case
done

echo "Windows with Windows: udp sender-killed"
FI_EFA_PEER_TIMEOUT=5s wine "$windows" run udp sender-killed

for case in pingpong-tagged bandwidth-untagged rma delivery-complete blocking-wait sender-exits; do
	echo "Linux with Windows: udp $case"
	RUNNER=wine FOREIGN=$windows "$linux" run udp $case --launcher 'sh rank.sh {}'
done
