/* Each option that reaches an adapter takes effect. The emulated one has every feature. */

#include "pair.h"

#include <errno.h>

#include <rdma/fi_rma.h>

#include "../c/window.h"

#define HUGE_PAGE (2 << 20)
#define WRITE_IN_ORDER FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES
#define SENDRECV_IN_ORDER FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES

/* What the next transcript's body is to do. */
static const char *g_fabric;
static uint32_t g_domain_tclass, g_tx_tclass;
static size_t g_inject_size, g_tx_size;
static bool g_has_huge_pages, g_fails_one_qp, g_needs_fork_init;

static struct window g_source, g_target;
static struct fi_context2 g_context;

/* Reports each request for huge pages, and plays a system that has or lacks them. */
void *mmap(void *at, size_t len, int protection, int flags, int fd, off_t offset)
{
	__typeof__(mmap) *real = dlsym(RTLD_NEXT, __func__);

	if (flags & MAP_HUGETLB) {
		fprintf(stderr, "huge pages: %zu\n", len);
		OK(len % HUGE_PAGE);
		if (!g_has_huge_pages) {
			errno = ENOMEM;
			return MAP_FAILED;
		}
		flags = MAP_PRIVATE | MAP_ANONYMOUS;
	}
	return real(at, len, protection, flags, fd, offset);
}

void *mmap64(void *at, size_t len, int protection, int flags, int fd, off64_t offset)
{
	return mmap(at, len, protection, flags, fd, offset);
}

int ibv_modify_qp(void *qp, void *attr, int mask)
{
	__typeof__(ibv_modify_qp) *real = dlsym(RTLD_NEXT, __func__);
	bool fails = g_fails_one_qp;

	g_fails_one_qp = false;
	return fails ? EINVAL : real(qp, attr, mask);
}

/* IBV_FORK_ENABLED, as after ibv_fork_init on a kernel that does not copy pinned pages. */
int ibv_is_fork_initialized(void)
{
	__typeof__(ibv_is_fork_initialized) *real = dlsym(RTLD_NEXT, __func__);

	return g_needs_fork_init ? 1 : real();
}

static bool is_direct(void)
{
	return !strcmp(g_fabric, "efa-direct");
}

static struct fi_info *hints_of_fabric(void)
{
	struct fi_info *hints = hints_for(FI_MSG | FI_RMA);

	hints->mode = FI_CONTEXT2;
	hints->fabric_attr->name = strdup(g_fabric);
	hints->domain_attr->mr_mode = FI_MR_LOCAL;
	hints->domain_attr->tclass = g_domain_tclass;
	return hints;
}

/* Leaves `g_a` to be enabled. */
static void nodes_bind(struct fi_info *hints)
{
	static unsigned char out[LEN], in[LEN] __attribute__((aligned(128)));

	g_rig = rig_open_for(FI_VERSION(1, 18), hints);
	for (size_t i = 0; i < LEN; i++)
		out[i] = i % 251 + 1;
	g_source = window_open(g_rig, g_out = out, LEN, FI_WRITE | FI_SEND);
	g_target = window_open(g_rig, g_in = in, LEN, FI_REMOTE_WRITE | FI_RECV);
	g_b = node_bind(g_rig, cq_open(g_rig, FI_CQ_FORMAT_DATA));
	node_enable(g_rig, &g_b);
	/* As NCCL's plug-in sets it. */
	g_rig.info->tx_attr->tclass = g_tx_tclass;
	g_a = node_bind(g_rig, cq_open(g_rig, FI_CQ_FORMAT_DATA));
}

static int set(struct node node, int option, bool value)
{
	return fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, option, &value, sizeof(value));
}

/* Posts a write to `offset`, of two local ranges if `cut` is not 0. */
static void write_post(struct node to, size_t offset, size_t cut, size_t len, uint64_t flags)
{
	struct iovec iov[] = { { g_out, cut ? cut : len }, { g_out + cut, len - cut } };
	void *desc[] = { fi_mr_desc(g_source.mr), fi_mr_desc(g_source.mr) };
	struct fi_rma_iov rma = { (uintptr_t)g_in + offset, len, fi_mr_key(g_target.mr) };
	struct fi_msg_rma msg = { iov, desc, cut ? 2 : 1, to.addr, &rma, 1, &g_context, 7 };

	memset(g_in, 0, LEN);
	POST(fi_writemsg(g_a.ep, &msg, flags | FI_COMPLETION), g_a.tx, to.rx);
}

static void write_lands(size_t offset, size_t cut, size_t len, uint64_t flags)
{
	write_post(g_b, offset, cut, len, flags);
	EQ(next(g_a.tx, g_b.rx).op_context, &g_context);
	OK(memcmp(g_in + offset, g_out, len));
}

static void write_fails(struct node to, size_t offset, size_t cut, size_t len, uint64_t flags)
{
	write_post(to, offset, cut, len, flags);
	EQ(next_error(g_a.tx, to.rx).err, FI_EINVAL);
	OK(g_in[offset]);
}

static void writes_with_and_without_the_hint(void)
{
	nodes_bind(hints_of_fabric());
	node_enable(g_rig, &g_a);
	for (int i = 0; i < 5; i++)
		write_lands(0, 0, 1000, i % 2 ? 0 : FI_EFA_WR_HIGH_PPS);
}

static void high_packet_rate(void)
{
	const char *text;

	/* libfabric 2.6 drops the hint without this. */
	if (is_stock())
		setenv("FI_EFA_ENABLE_HIGH_PPS", "1", 1);
	text = transcript(writes_with_and_without_the_hint);
	EQ(count(text, " writes="), 5);
	EQ(count(text, " high_pps="), 3);
}

static void writes_once(void)
{
	nodes_bind(hints_of_fabric());
	node_enable(g_rig, &g_a);
	write_lands(0, 0, 1000, 0);
}

static void writes_after_a_refused_queue_pair(void)
{
	nodes_bind(hints_of_fabric());
	g_fails_one_qp = true;
	node_enable(g_rig, &g_a);
	write_lands(0, 0, 1000, 0);
}

static long low_latency_qps(uint32_t domain_tclass, uint32_t tx_tclass, void (*body)(void))
{
	long qps;

	g_domain_tclass = domain_tclass;
	g_tx_tclass = tx_tclass;
	qps = count(transcript(body), " low_latency_qps=");
	g_domain_tclass = g_tx_tclass = FI_TC_UNSPEC;
	return qps;
}

static void traffic_classes(void)
{
	EQ(low_latency_qps(FI_TC_UNSPEC, FI_TC_UNSPEC, writes_once), 0);
	EQ(low_latency_qps(FI_TC_UNSPEC, FI_TC_BULK_DATA, writes_once), 0);
	EQ(low_latency_qps(FI_TC_UNSPEC, FI_TC_LOW_LATENCY, writes_once), 1);
	/* libfabric 2.6 ignores a domain's class, and retries only a creation that fails. */
	if (is_stock())
		return;
	EQ(low_latency_qps(FI_TC_LOW_LATENCY, FI_TC_UNSPEC, writes_once), 2);
	EQ(low_latency_qps(FI_TC_LOW_LATENCY, FI_TC_BEST_EFFORT, writes_once), 1);
	/* The one that was refused is counted, and the one that works is not. */
	EQ(low_latency_qps(FI_TC_UNSPEC, FI_TC_LOW_LATENCY, writes_after_a_refused_queue_pair), 1);
}

static void sends(void)
{
	pair_open();
	transfer(g_a, g_b, 65536, 1);
	pair_close();
}

static int huge_requests(bool has_huge_pages)
{
	g_has_huge_pages = has_huge_pages;
	return occurrences(transcript(sends), "huge pages: ");
}

static void huge_pages(void)
{
	int granted = huge_requests(true);

	/* Only each endpoint's receive buffers are worth huge pages. */
	TRUE(is_stock() ? granted > 0 : granted == 2);
	TRUE(huge_requests(false) > 0);

	setenv("FI_EFA_USE_HUGE_PAGE", "0", 1);
	EQ(huge_requests(true), 0);
	unsetenv("FI_EFA_USE_HUGE_PAGE");

	setenv("FI_EFA_FORK_SAFE", "1", 1);
	g_needs_fork_init = true;
	EQ(huge_requests(true), 0);
	g_needs_fork_init = false;
	unsetenv("FI_EFA_FORK_SAFE");
}

/* Six RDMA writes, the first before any handshake. */
static void writes_in_order(void)
{
	nodes_bind(hints_of_fabric());
	EQ(set(g_a, SENDRECV_IN_ORDER, true), is_direct() ? 0 : -FI_EOPNOTSUPP);
	OK(set(g_a, WRITE_IN_ORDER, true));
	node_enable(g_rig, &g_a);
	write_lands(0, 0, 16, is_stock() || is_direct() ? 0 : FI_INJECT);
	write_lands(5, 0, 1000, 0);
	write_lands(0, 0, LEN, 0);
	write_lands(0, 0, 256, FI_REMOTE_CQ_DATA);
	EQ(next(g_b.rx, g_a.tx).data, 7);
	/* On efa-direct such a write has one local range. */
	if (is_direct()) {
		write_lands(0, 0, 1, 0);
		write_lands(0, 0, 1, 0);
	} else {
		write_lands(28, 16484, 50000, 0);
	}
}

/* The C provider carries these out, with no order within their blocks. */
static void writes_that_cannot_be_in_order(void)
{
	struct node without_rdma;

	nodes_bind(hints_of_fabric());
	OK(set(g_a, WRITE_IN_ORDER, true));
	unsetenv("FI_EFA_USE_DEVICE_RDMA");
	EQ(set(g_a, FI_OPT_EFA_USE_DEVICE_RDMA, false), -FI_EOPNOTSUPP);
	node_enable(g_rig, &g_a);
	write_fails(g_b, 0, 16484, 50000, 0);
	write_fails(g_b, 0, 16384, 50000, FI_REMOTE_CQ_DATA);

	without_rdma = node_bind(g_rig, cq_open(g_rig, FI_CQ_FORMAT_DATA));
	OK(set(without_rdma, FI_OPT_EFA_USE_DEVICE_RDMA, false));
	EQ(set(without_rdma, WRITE_IN_ORDER, true), -FI_EOPNOTSUPP);
	node_enable(g_rig, &without_rdma);
	write_fails(without_rdma, 0, 0, 128, 0);
	write_fails(without_rdma, 0, 0, 128, 0);
	write_fails(without_rdma, 0, 0, 128, FI_INJECT);
}

static void in_order(void)
{
	/* The option alone must keep efa-rs's writes off shared memory. */
	setenv("FI_EFA_ENABLE_SHM_TRANSFER", is_stock() ? "0" : "1", 1);
	EQ(count(transcript(writes_in_order), " writes="), 6);
	if (!is_stock() && !is_direct())
		EQ(count(transcript(writes_that_cannot_be_in_order), " writes="), 0);
	setenv("FI_EFA_ENABLE_SHM_TRANSFER", "0", 1);
}

/* Four sends and four writes, around the limits of both sizes of WQE. */
static void posts_around_the_inline_limits(void)
{
	static const size_t lens[] = { 32, 33, 80, 81 };
	struct fi_info *hints = hints_of_fabric();
	bool is_wide = g_inject_size > 32 && g_tx_size <= 2048;

	hints->tx_attr->inject_size = g_inject_size;
	hints->tx_attr->size = g_tx_size;
	nodes_bind(hints);
	node_enable(g_rig, &g_a);
	EQ(g_rig.info->tx_attr->size, is_wide ? 2048 : 4096);
	for (size_t i = 0; i < COUNT(lens); i++) {
		write_lands(0, 0, lens[i], FI_INJECT);
		OK(g_in[lens[i]]);
		memset(g_in, 0, LEN);
		OK(fi_recv(g_b.ep, g_in, 100, g_target.desc, FI_ADDR_UNSPEC, &g_context));
		POST(fi_inject(g_a.ep, g_out, lens[i], g_b.addr), g_a.tx, NULL);
		EQ(next(g_b.rx, g_a.tx).len, lens[i]);
		OK(memcmp(g_in, g_out, lens[i]));
	}
}

static long inline_wqes(size_t inject_size, size_t tx_size)
{
	g_inject_size = inject_size;
	g_tx_size = tx_size;
	return count(transcript(posts_around_the_inline_limits), " inline=");
}

/* libfabric has these only after 2.6. */
static void wide_wqes(void)
{
	g_fabric = "efa-direct";
	EQ(inline_wqes(32, 0), 1);
	EQ(inline_wqes(80, 0), 6);
	EQ(inline_wqes(80, 4096), 1);
}

static void the_log_names_the_data_path(void)
{
	char line[200];

	snprintf(line, sizeof(line), " is %s\n", getenv("EFA_TEST_DATA_PATH"));
	setenv("FI_LOG_LEVEL", "info", 1);
	EQ(occurrences(transcript(writes_once), line), 2);
	unsetenv("FI_LOG_LEVEL");
}

int main(void)
{
	static const char *const fabrics[] = { "efa", "efa-direct" };

	setenv("FI_EFA_ENABLE_SHM_TRANSFER", "0", 1);
	for (size_t i = 0; i < COUNT(fabrics); i++) {
		g_fabric = fabrics[i];
		high_packet_rate();
		traffic_classes();
		in_order();
		if (!is_stock())
			the_log_names_the_data_path();
	}
	if (!is_stock())
		wide_wqes();
	huge_pages();
	return 0;
}
