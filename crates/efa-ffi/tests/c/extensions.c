/* The extensions of address vectors and endpoints. */

#include <pthread.h>

#include "window.h"

static struct rig g_rig;
static struct node a, b;

static struct fi_efa_peer_info peer_info(struct node node, fi_addr_t peer)
{
	struct fi_efa_peer_info info;

	OK(fi_av_efa_peer_info(g_rig.av, node.ep, peer, &info));
	EQ(info.size, sizeof(info));
	return info;
}

static struct fi_efa_stats stats(struct node node)
{
	struct fi_efa_stats stats;

	OK(fi_ep_efa_stats(node.ep, &stats));
	return stats;
}

static void *warm_up_b(void *unused)
{
	OK(fi_av_efa_warm_up(g_rig.av, a.ep, &b.addr, 1, -1));
	return unused;
}

static void warm_up(void)
{
	const char *shm = getenv("FI_EFA_ENABLE_SHM_TRANSFER");
	int network = is_adapter(g_rig) ? FI_EFA_ROUTE_ADAPTER : FI_EFA_ROUTE_UDP;
	struct fi_efa_peer_info info = peer_info(a, b.addr);
	bool is_emulated;
	size_t len = sizeof(is_emulated);
	pthread_t thread;

	TRUE(info.state == FI_EFA_PEER_COLD && info.route == FI_EFA_ROUTE_NONE && !info.features && !info.err);
	/* Nobody polls b. */
	EQ(fi_av_efa_warm_up(g_rig.av, a.ep, &b.addr, 1, 0), -FI_ETIMEDOUT);
	EQ(fi_av_efa_warm_up(g_rig.av, a.ep, &b.addr, 1, 5), -FI_ETIMEDOUT);
	EQ(peer_info(a, b.addr).state, FI_EFA_PEER_GREETING);

	/* A warm-up that blocks leaves the endpoint to other threads. */
	OK(pthread_create(&thread, NULL, warm_up_b, NULL));
	usleep(10000);
	UNTIL(peer_info(a, b.addr).state == FI_EFA_PEER_READY, a, b);
	OK(pthread_join(thread, NULL));

	info = peer_info(a, b.addr);
	EQ(info.route, shm && !strcmp(shm, "no") ? network : FI_EFA_ROUTE_SHM);
	/* Delivery complete. */
	TRUE(info.features & 2);
	OK(fi_getopt(&a.ep->fid, FI_OPT_ENDPOINT, FI_OPT_EFA_EMULATED_WRITE, &is_emulated, &len));
	EQ(info.rdma, is_emulated ? 0 : FI_READ | FI_WRITE);
	TRUE(is_empty(a.tx) && is_empty(b.rx));
}

static void peer_that_has_gone(void)
{
	struct node gone = node_open(g_rig);
	struct fi_efa_peer_info info;
	int rc;

	node_close(gone);
	rc = fi_av_efa_warm_up(g_rig.av, a.ep, (fi_addr_t[]){ b.addr, gone.addr }, 2, -1);
	info = peer_info(a, gone.addr);
	TRUE(info.state == FI_EFA_PEER_FAILED && info.err && info.prov_errno);
	EQ(rc, -info.err);
}

static void statistics_and_dump(void)
{
	static char out[20000], in[sizeof(out)], text[4096];
	struct fi_efa_stats before = stats(b), sender;
	ssize_t len;

	FINISH(fi_tsend(a.ep, out, 5, NULL, b.addr, 0x51, NULL), a, b, FI_TAGGED | FI_SEND);
	OK(fi_trecv(b.ep, in, sizeof(in), NULL, FI_ADDR_UNSPEC, 0x52, 0, CONTEXT(0xc0de)));
	UNTIL(stats(b).unexpected == 1, a, b);
	TRUE(stats(b).posted == 1 && stats(b).most_unexpected == 1 && stats(b).rxes == 1);
	EQ(stats(b).received[FI_EFA_EAGER].bytes - before.received[FI_EFA_EAGER].bytes, 5);

	len = fi_ep_efa_dump(b.ep, text, sizeof(text));
	EQ(len, strlen(text));
	TRUE(strstr(text, "context 0xc0de, tag 0x52") && strstr(text, "unexpected message, tag 0x51"));
	EQ(fi_ep_efa_dump(b.ep, NULL, 0), len);
	EQ(fi_ep_efa_dump(b.ep, text, 9), len);
	OK(strcmp(text, "endpoint"));

	FINISH(fi_tsend(a.ep, out, sizeof(out), NULL, b.addr, 0x52, NULL), a, b, FI_TAGGED | FI_SEND);
	OK(fi_trecv(b.ep, in, 5, NULL, FI_ADDR_UNSPEC, 0x51, 0, NULL));
	next(b.rx, a.tx), next(b.rx, a.tx);
	sender = stats(a);
	EQ(sender.sent[FI_EFA_EAGER].operations + sender.sent[FI_EFA_MEDIUM].operations, 2);
	EQ(sender.sent[FI_EFA_EAGER].bytes + sender.sent[FI_EFA_MEDIUM].bytes, 5 + sizeof(out));
	TRUE(stats(b).unexpected == 0 && stats(b).posted == 0 && stats(b).most_unexpected == 1);
}

static uint64_t landed(uint64_t immediate)
{
	uint64_t count;

	OK(fi_ep_efa_landed(b.ep, immediate, &count));
	return count;
}

static void immediates(void)
{
	static char memory[4];
	struct window w = window_open(g_rig, memory, sizeof(memory), REMOTE);
	struct fi_cq_tagged_entry entry;
	struct fi_cq_err_entry error;

#define WRITE(at, immediate) FINISH(fi_writedata(a.ep, "wxyz" + (at), 1, NULL, immediate, b.addr, \
						 w.addr + (at), w.key, NULL), a, b, FI_RMA | FI_WRITE)
	EQ(fi_ep_efa_expect(b.ep, 7, 1, NULL), -FI_EINVAL);
	OK(fi_ep_efa_count_immediates(b.ep));
	/* Two land before they are expected, and one has another immediate. */
	WRITE(0, 7); WRITE(1, 7); WRITE(2, 8);
	UNTIL(landed(7) == 2 && landed(8) == 1, a, b);
	OK(fi_ep_efa_expect(b.ep, 7, 3, CONTEXT(1)));
	TRUE(is_empty(b.rx));
	WRITE(3, 7);
	entry = next(b.rx, a.tx);
	TRUE(entry.op_context == CONTEXT(1) && entry.data == 7 && entry.len == 3);
	EQ(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	OK(memcmp(memory, "wxyz", 4));
	EQ(landed(7), 0);

	OK(fi_ep_efa_set_landed(b.ep, 8, 0));
	OK(fi_ep_efa_expect(b.ep, 8, 1, CONTEXT(2)));
	OK(fi_cancel(&b.ep->fid, CONTEXT(2)));
	error = next_error(b.rx, a.tx);
	TRUE(error.err == FI_ECANCELED && error.op_context == CONTEXT(2));
	window_close(w);
}

static void bad_arguments(void)
{
	struct rig other = rig_of("efa-direct", FI_EP_RDM, FI_THREAD_SAFE), second = rig_open(FI_THREAD_SAFE);
	struct node idle = node_bind(g_rig, NULL), direct = node_open(other);
	struct fi_efa_peer_info info;
	struct fi_efa_stats stats;
	fi_addr_t unknown = 99;

	EQ(fi_av_efa_warm_up(g_rig.av, a.ep, &unknown, 1, 0), -FI_EINVAL);
	EQ(fi_av_efa_warm_up(g_rig.av, a.ep, NULL, 1, 0), -FI_EINVAL);
	OK(fi_av_efa_warm_up(g_rig.av, a.ep, NULL, 0, 0));
	EQ(fi_av_efa_warm_up(g_rig.av, NULL, &b.addr, 1, 0), -FI_EINVAL);
	EQ(fi_av_efa_warm_up(g_rig.av, (struct fid_ep *)a.tx, &b.addr, 1, 0), -FI_EINVAL);
	EQ(fi_av_efa_warm_up(second.av, a.ep, &b.addr, 1, 0), -FI_EINVAL);
	EQ(fi_av_efa_peer_info(g_rig.av, a.ep, FI_ADDR_UNSPEC, &info), -FI_EINVAL);
	EQ(fi_av_efa_peer_info(g_rig.av, a.ep, b.addr, NULL), -FI_EINVAL);
	EQ(fi_av_efa_peer_info(g_rig.av, idle.ep, b.addr, &info), -FI_EOPBADSTATE);
	EQ(fi_av_efa_peer_info(other.av, direct.ep, direct.addr, &info), -FI_EOPNOTSUPP);
	EQ(fi_ep_efa_stats(a.ep, NULL), -FI_EINVAL);
	EQ(fi_ep_efa_stats(direct.ep, &stats), -FI_EOPNOTSUPP);
	EQ(fi_ep_efa_dump(idle.ep, NULL, 0), -FI_EOPBADSTATE);
	EQ(fi_ep_efa_count_immediates(idle.ep), -FI_ENOCQ);
	EQ(fi_ep_efa_landed(b.ep, 0, NULL), -FI_EINVAL);
	node_close(idle), node_close(direct);
	rig_close(other), rig_close(second);
}

int main(void)
{
	g_rig = rig_open_at(FI_VERSION(1, 17), FI_MSG | FI_TAGGED | FI_RMA, FI_THREAD_SAFE);
	a = node_open(g_rig), b = node_open(g_rig);
	warm_up();
	statistics_and_dump();
	immediates();
	peer_that_has_gone();
	bad_arguments();
	node_close(a), node_close(b);
	rig_close(g_rig);
	return 0;
}
