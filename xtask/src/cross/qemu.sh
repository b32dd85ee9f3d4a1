# Jobs with aarch64 processes: sh qemu.sh AARCH64_DIRECTORY NATIVE_FABTEST. It needs a network namespace of its own.
set -eu
programs=$1 native=$2
ip link set lo up

for device in shm udp; do
	for case in pingpong-tagged bandwidth-untagged rma delivery-complete blocking-wait sender-killed; do
		echo "This machine with aarch64: $device $case"
		RUNNER=qemu-aarch64 FOREIGN=$programs/efa-fabtest "$native" run $device $case --launcher 'sh rank.sh {}'
	done
done

echo "aarch64 with aarch64: efa perf"
qemu-aarch64 "$programs/efa" perf --listen 127.0.0.1 &
qemu-aarch64 "$programs/efa" perf 127.0.0.1 --sizes 8,128k --time 1ms
wait $!
