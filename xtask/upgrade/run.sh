# Runs what build.sh has built, in its directory. It needs a network and a mount namespace of its own.
set -eu
ip link set lo up
# The docs name this host and this PCI device.
echo '127.0.0.1 localhost node-0' >hosts
mount --bind hosts /etc/hosts
mount -t tmpfs none /sys/bus/pci/devices
mkdir /sys/bus/pci/devices/0000:10:1c.0

for source in src/bin/*.rs; do
	name=$(basename "$source" .rs)
	echo "== $name"
	"target/debug/$name"
done
echo "== peers.c"
./peers efa | grep 'the peer is ready'
