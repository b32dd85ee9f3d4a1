/* The thread of a udp endpoint takes no signals, rests while idle, and ends with its endpoint. */

#define _GNU_SOURCE
#include <glob.h>
#include <signal.h>

#include "rig.h"

/* Adds up a field of /proc's status, masked, over the endpoints' threads, and counts those. */
static int keepers(const char *format, unsigned long long mask, unsigned long long *sum)
{
	int count = 0;
	glob_t tasks;

	*sum = 0;
	OK(glob("/proc/self/task/*/status", 0, NULL, &tasks));
	for (size_t i = 0; i < tasks.gl_pathc; i++) {
		FILE *status = fopen(tasks.gl_pathv[i], "r");
		unsigned long long value;
		char line[256];

		if (!status)
			continue;
		if (fgets(line, sizeof(line), status) && strstr(line, "efa-udp"))
			for (count++; fgets(line, sizeof(line), status);)
				*sum += sscanf(line, format, &value) == 1 ? value & mask : 0;
		fclose(status);
	}
	globfree(&tasks);
	return count;
}

static unsigned long long wake_ups(void)
{
	unsigned long long sum;

	EQ(keepers("voluntary_ctxt_switches: %llu", ~0ULL, &sum), 2);
	return sum;
}

int main(void)
{
	unsigned long long blocked, before, interrupt = 1ULL << (SIGINT - 1);
	int number = 7;

	alarm(DEADLINE_S);
	setenv("FI_EFA_BACKEND", "udp", 1);
	setenv("FI_EFA_ENABLE_SHM_TRANSFER", "no", 1);
	struct rig rig = rig_open(FI_THREAD_DOMAIN);
	struct node a = node_open(rig), b = node_open(rig);

	OK(fi_inject(a.ep, &number, sizeof(number), b.addr));
	OK(fi_recv(b.ep, &number, sizeof(number), NULL, a.addr, NULL));
	next(b.rx, a.tx);
	while (keepers("SigBlk: %llx", interrupt, &blocked) < 2)
		usleep(1000);
	EQ(blocked, 2 * interrupt);

	/* A thread that kept its tick would wake a thousand times. */
	usleep(100000);
	before = wake_ups();
	sleep(1);
	TRUE(wake_ups() - before < 50);

	node_close(a);
	node_close(b);
	while (keepers("", 0, &blocked))
		usleep(1000);
	rig_close(rig);
	return 0;
}
