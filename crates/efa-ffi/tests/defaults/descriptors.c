/* Jobs that meet `ulimit -n`, at a quarter of its usual 1024. */

#include "rank.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define LIMIT 256

static struct fid_ep *g_eps[MAX_ENDPOINTS];

/* Two capabilities exempt root from the limit on descriptors in flight; a third opens /proc. */
static void become_ordinary(rlim_t limit)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[2];

	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit, limit }));
	OK(syscall(SYS_capget, &header, data));
	data->effective = data->permitted &=
		~(1U << CAP_SYS_RESOURCE | 1U << CAP_SYS_ADMIN | 1U << CAP_SYS_PTRACE);
	OK(syscall(SYS_capset, &header, data));
}

/* They share a queue. Their own are small, so that the job fits in a small machine. */
static void endpoints_open(int count)
{
	OK(setenv("FI_EFA_RX_SIZE", "256", true));
	OK(setenv("FI_EFA_TX_SIZE", "256", true));
	rank_bind(rank_hints(FI_TAGGED), 0);
	for (int i = 0; i < count; i++)
		rank_enable(g_eps[i] = i ? node_bind(g_rig, g_node.rx).ep : g_node.ep, i);
	barrier(nap);
}

/* Each of `eps` endpoints of the ranks `first` to `first + ranks` sends to each. */
static void all_to_all(int first, int ranks, int eps)
{
	int all = ranks * eps, count = eps * all;
	struct op *ops = ops_alloc(2 * count);
	int *in = calloc(count, sizeof(*in)), *out = calloc(count, sizeof(*out));
	fi_addr_t addrs[all];

	for (int peer = 0; peer < all; peer++)
		addrs[peer] = rank_insert(first + peer / eps, peer % eps);
	for (int i = 0; i < count; i++) {
		int ep = i / all, peer = i % all, own = (g_rank - first) * eps + ep;

		out[i] = 1 + own * all + peer;
		START(fi_trecv(g_eps[ep], &in[i], sizeof(*in), NULL, ANY, peer, 0, &ops[i]));
		START(fi_tsend(g_eps[ep], &out[i], sizeof(*out), NULL, addrs[peer], own, &ops[count + i]));
	}
	for (int i = 0; i < 2 * count; i++)
		SUCCEEDS(&ops[i]);
	for (int i = 0; i < count; i++)
		EQ(in[i], 1 + i % all * all + (g_rank - first) * eps + i / all);
}

/*
 * The pollers make more first contacts with ranks that compute than one user may have descriptors
 * in flight. Then they talk among themselves, and so do two bystanders, as another job would.
 */
enum { POLLERS = 8, BYSTANDERS = 2, WAITERS = 2, WAITER_EPS = 20, CONTACTS = WAITERS * WAITER_EPS };

static void poller(void)
{
	fi_addr_t addrs[CONTACTS];
	struct op ops[CONTACTS] = { 0 };
	ssize_t rcs[CONTACTS];

#define CONTACT(i) fi_tsend(g_node.ep, &g_rank, sizeof(g_rank), NULL, addrs[i], g_rank, &ops[i])
	for (int i = 0; i < CONTACTS; i++) {
		addrs[i] = rank_insert(POLLERS + BYSTANDERS + i / WAITER_EPS, i % WAITER_EPS);
		rcs[i] = CONTACT(i);
		TRUE(!rcs[i] || rcs[i] == -FI_EAGAIN);
	}
	progress_for(0.1);
	barrier(progress);
	all_to_all(0, POLLERS, 1);
	barrier(progress);
	for (int i = 0; i < CONTACTS; i++)
		if (rcs[i])
			START(CONTACT(i));
	for (int i = 0; i < CONTACTS; i++)
		SUCCEEDS(&ops[i]);
}

static void bystander(void)
{
	barrier(nap);
	all_to_all(POLLERS, BYSTANDERS, 1);
	barrier(progress);
}

static void waiter(void)
{
	struct op ops[WAITER_EPS * POLLERS] = { 0 };
	int in[COUNT(ops)];

	barrier(nap);
	barrier(nap);
	for (size_t i = 0; i < COUNT(ops); i++)
		START(fi_trecv(g_eps[i / POLLERS], &in[i], sizeof(*in), NULL, ANY, i % POLLERS, 0, &ops[i]));
	for (size_t i = 0; i < COUNT(ops); i++) {
		SUCCEEDS(&ops[i]);
		EQ(in[i], i % POLLERS);
	}
}

static void late_ranks(void)
{
	bool is_waiter = g_rank >= POLLERS + BYSTANDERS;

	/* A waiter stands for many ranks. */
	become_ordinary(is_waiter ? 4 * LIMIT : LIMIT);
	endpoints_open(is_waiter ? WAITER_EPS : 1);
	(is_waiter ? waiter : g_rank < POLLERS ? poller : bystander)();
	barrier(progress);
}

static void many_endpoints(void)
{
	become_ordinary(LIMIT);
	endpoints_open(6);
	all_to_all(0, g_ranks, 6);
	barrier(progress);
	for (int i = 0; i < 16; i++)
		TRUE(open("/dev/null", O_RDONLY) >= 0);
	barrier(progress);
}

/* Ranks that cannot look into each other keep a socket for each ring. */
static void many_sockets(void)
{
	OK(prctl(PR_SET_DUMPABLE, 0));
	many_endpoints();
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(late_ranks, POLLERS + BYSTANDERS + WAITERS, "one-host shm"),
		SCENARIO(many_endpoints, 4, "one-host shm"),
		SCENARIO(many_sockets, 4, "one-host shm"),
	};

	return job_run(argc, argv, scenarios, COUNT(scenarios));
}
