/* Who moves GPU memory on the fabric efa. EFA_TEST_CASE names one of `g_cases`. */

#include "pair.h"

#define MIB (1ul << 20)

/* Each is near the end of a protocol: inline, eager, medium, one window of long-CTS, long-read. */
static const size_t g_lens[] = { 8, 0, 1, 33, 4097, 8800, 8928, 20000, 65537, MIB + 5, 3 * MIB + 1 };

/* The receive is posted only after the message has had time to arrive. */
static void unexpected_message(const char *from, const char *to, size_t len)
{
	struct ranges it = ranges(g_is_parent ? from : to, len);

	pattern(&it, ++g_round + !g_is_parent, false);
	if (g_is_parent)
		POST(try_send(it, 0), a.tx, NULL);
	for (int i = 0; i < 10; i++)
		drive(a.tx), usleep(100);
	meet();
	if (!g_is_parent)
		OK(try_recv(it));
	next(a.tx, NULL);
	pattern(&it, g_round, true);
}

/* When the sender has its completion, the bytes are in the GPU with no more polling. */
static void delivered_message(size_t len)
{
	struct ranges it = ranges("g", len);
	char byte = 0;

	pattern(&it, ++g_round + !g_is_parent, false);
	OK(g_is_parent ? try_send(it, FI_DELIVERY_COMPLETE) : try_recv(it));
	if (g_is_parent)
		next(a.tx, NULL), EQ(write(g_socket, &byte, 1), 1);
	while (!g_is_parent && recv(g_socket, &byte, 1, MSG_DONTWAIT) != 1)
		drive(a.tx), sched_yield();
	pattern(&it, g_round, true);
	if (!g_is_parent)
		next(a.tx, NULL);
}

static void every_shape(void)
{
	static const char *shapes[] = { "g", "h", "hg", "gh", "gg", "ughg", "hgh" };

	for (size_t i = 0; i < COUNT(g_lens); i++) {
		for (size_t j = 0; j < COUNT(shapes); j++) {
			const char *other = shapes[(i + j) % COUNT(shapes)];

			send_message(shapes[j], "g", g_lens[i], 0), unexpected_message(shapes[j], other, g_lens[i]);
			rma(shapes[j], g_lens[i], FI_REMOTE_CQ_DATA), rma(shapes[j], g_lens[i], FI_DELIVERY_COMPLETE);
			rma(shapes[j], g_lens[i], FI_READ);
		}
		delivered_message(g_lens[i]);
	}
}

static void every_size(size_t least, size_t most)
{
	for (size_t len = least; len <= most; len = len ? 4 * len : 1) {
		send_message("g", "g", len, 0);
		rma("g", len, FI_REMOTE_CQ_DATA), rma("g", len, FI_READ);
	}
}

/* More messages at once than there are slots for local reads, into one multi-receive. */
static void burst(void)
{
	enum { MESSAGES = 500, EACH = 3000 };
	struct ranges all = ranges("g", MESSAGES * EACH);
	struct fi_msg msg = { all.iov, all.desc, 1, FI_ADDR_UNSPEC, NULL, 0 };

	pattern(&all, ++g_round + !g_is_parent, false);
	for (int i = 0; g_is_parent && i < MESSAGES; i++)
		POST(fi_send(a.ep, g_gpu.at + i * EACH, EACH, g_gpu.desc, g_peer, NULL), a.tx, NULL);
	for (int i = 0; g_is_parent && i < MESSAGES; i++)
		next(a.tx, NULL);
	meet();
	if (!g_is_parent) {
		OK(SET(FI_OPT_MIN_MULTI_RECV, size_t, 1));
		OK(fi_recvmsg(a.ep, &msg, FI_MULTI_RECV | FI_COMPLETION));
	}
	for (int i = 0; !g_is_parent && i < MESSAGES; i++)
		EQ(next(a.tx, NULL).len, EACH);
	pattern(&all, g_round, true);
}

static void truncation(void)
{
	struct ranges it = ranges("g", g_is_parent ? 30000 : 10000);

	pattern(&it, ++g_round + !g_is_parent, false);
	g_gpu.view[it.iov[0].iov_len] = 0;
	OK(g_is_parent ? try_send(it, 0) : try_recv(it));
	if (g_is_parent)
		next(a.tx, NULL);
	else
		EQ(next_error(a.tx, NULL).err, FI_ETRUNC);
	pattern(&it, g_round, true);
	EQ(g_gpu.view[it.iov[0].iov_len], 0);
}

static ssize_t fetch_add(struct buffer *operand, struct fi_rma_iov target)
{
	return fi_fetch_atomic(a.ep, operand->at, 1, operand->desc, g_gpu.at + 8, g_gpu.desc, g_peer, target.addr,
			       target.key, FI_UINT64, FI_SUM, NULL);
}

static void what_needs_a_copy(void)
{
	struct fi_rma_iov host;

	*(uint64_t *)g_host.view = 40 + g_is_parent;
	meet();
	swap(&(struct fi_rma_iov){ g_host.addr, 8, g_host.key }, &host, sizeof host);
	if (g_is_parent) {
		EQ(try_send(ranges("g", 8), FI_INJECT), -FI_EOPNOTSUPP);
		EQ(try_rma(ranges("g", 8), 8, FI_INJECT), -FI_EOPNOTSUPP);
		EQ(fetch_add(&g_gpu, host), -FI_EOPNOTSUPP);
		OK(fetch_add(&g_host, g_theirs));
		EQ(next_error(a.tx, NULL).err, FI_EIO);
		/* The old value reaches the GPU as a message does. */
		OK(fetch_add(&g_host, host));
		next(a.tx, NULL);
		EQ(*(uint64_t *)(g_gpu.view + 8), 40);
	}
	meet();
}

static void forbidden(void)
{
	long calls;

	OK(SET(FI_OPT_CUDA_API_PERMITTED, bool, false));
	start();
	calls = g_cuda->calls;
	/* The first message is long, and goes before the handshake. */
	send_message("g", "g", 2 * MIB, 0);
	every_shape(), every_size(0, LONGEST), burst(), truncation(), what_needs_a_copy();
	EQ(g_cuda->calls, calls);
}

/* GDRCopy makes the copies that the adapter cannot, and takes the place of local reads. */
static void gdrcopy(void)
{
	long calls;

	g_cuda->has_gdrcopy = true;
	OK(SET(FI_OPT_CUDA_API_PERMITTED, bool, false));
	start();
	calls = g_cuda->calls;
	send_message("g", "g", 100, FI_INJECT), rma("g", 100, FI_INJECT | FI_REMOTE_CQ_DATA);
	every_shape();
	TRUE(g_cuda->calls == calls && g_cuda->gdr_copies > 0);
}

/* On one host, only a sender whose bytes fit in a packet of shared memory copies them. */
static void permitted(void)
{
	start();
	/* The first transfer goes before the handshake. */
	send_message("g", "g", 2 * MIB, 0);
	EQ(g_cuda->copies, 0);
	every_shape(), burst();
	TRUE(g_is_parent || !g_cuda->copies);
	g_cuda->copies = 0;
	every_size(64 << 10, 16 * MIB);
	EQ(g_cuda->copies, 0);
}

static void in_pieces(void)
{
	g_cuda->copies = 0;
	every_size(16 * MIB, 16 * MIB);
	TRUE(g_cuda->copies >= 3 * 16 && g_cuda->copies <= 2 * 3 * 16 && !g_cuda->pageable_copies);
}

static void staged(void)
{
	g_cuda->exports_dmabuf = false;
	start();
	in_pieces();
	/* The next piece is fetched while this one is sent. */
	TRUE(g_cuda->most_queued >= 2);
	every_shape(), burst(), truncation();
	EQ(g_cuda->queued, 0);
}

/* The adapter could reach the child's memory, but must not. The parent learns that from the handshake. */
static void p2p_disabled(void)
{
	if (!g_is_parent)
		OK(SET(FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_DISABLED));
	start();
	if (g_is_parent)
		every_size(16 * MIB, 16 * MIB);
	else
		in_pieces();
	every_shape();
	TRUE(!g_is_parent || !g_cuda->copies);
}

/* A region that turns out to be staged cannot be used. */
static void p2p_required(void)
{
	long calls;

	OK(SET(FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_REQUIRED));
	g_cuda->exports_dmabuf = false;
	start();
	calls = g_cuda->calls;
	if (g_is_parent) {
		EQ(try_send(ranges("g", 8), 0), -FI_EOPNOTSUPP);
		EQ(try_rma(ranges("g", 8), 8, FI_READ), -FI_EOPNOTSUPP);
		OK(try_rma(ranges("h", 8), 8, FI_READ));
		EQ(next_error(a.tx, NULL).err, FI_EIO);
		OK(try_rma(ranges("h", 8), 8, FI_DELIVERY_COMPLETE));
		EQ(next_error(a.tx, NULL).err, FI_EIO);
		OK(try_send(ranges("h", 8), 0));
		next(a.tx, NULL);
	} else {
		OK(try_recv(ranges("g", 8)));
		EQ(next_error(a.tx, NULL).err, FI_EIO);
	}
	send_message("h", "h", 8, 0);
	EQ(g_cuda->calls, calls);
}

/* Wherever a read or a write is when its region closes, it ends once, and a message behind it arrives. */
static void closed_region(void)
{
	start();
	for (int round = 0; round < 40; round++) {
		struct fi_cq_err_entry error = { 0 };
		struct fi_cq_tagged_entry entry;
		ssize_t rc;

		send_message("h", "g", 8, 0);
		if (g_is_parent) {
			OK(try_rma(ranges("h", 600000), 600000, round % 2 ? FI_READ : FI_DELIVERY_COMPLETE));
			OK(fi_sendmsg(a.ep, &(struct fi_msg){ .addr = g_peer, .context = CONTEXT(2) }, FI_DELIVERY_COMPLETE | FI_COMPLETION));
			for (int ended = 0; ended < 2; ended++) {
				while ((rc = fi_cq_read(a.tx, &entry, 1)) == -FI_EAGAIN)
					sched_yield();
				TRUE(rc == 1 || (fi_cq_readerr(a.tx, &error, 0) == 1 && !error.op_context));
			}
		} else {
			for (int i = 0; i < round / 2; i++)
				drive(a.tx), usleep(50);
			OK(fi_close(&g_gpu.mr->fid));
			memset(g_gpu.view, 0, 600000);
			usleep(2000);
			OK(try_recv(ranges("h", 0)));
			next(a.tx, NULL);
		}
		meet();
		for (size_t i = 0; !g_is_parent && i < 600000; i++)
			EQ(g_gpu.view[i], 0);
		if (g_is_parent)
			OK(fi_close(&g_gpu.mr->fid));
		register_gpu();
	}
}

/* Local reads need neither their sender, which has exited, nor a poll: closing waits for them. */
static void closing(void)
{
	enum { MESSAGES = 300, EACH = 3000 };
	struct ranges all;
	int status;

	start();
	all = ranges("g", MESSAGES * EACH);
	pattern(&all, 1 + g_is_parent, false);
	for (int i = 0; !g_is_parent && i < MESSAGES; i++) {
		POST(fi_send(a.ep, g_gpu.at + i * EACH, EACH, g_gpu.desc, g_peer, NULL), a.tx, NULL);
		next(a.tx, NULL);
	}
	meet();
	if (!g_is_parent)
		_exit(0);
	TRUE(wait(&status) > 0 && !status);
	for (int i = 0; i < MESSAGES; i++)
		drive(a.tx);
	OK(SET(FI_OPT_MIN_MULTI_RECV, size_t, 1));
	OK(fi_recvmsg(a.ep, &(struct fi_msg){ all.iov, all.desc, 1, FI_ADDR_UNSPEC, NULL, 0 }, FI_MULTI_RECV));
	OK(fi_close(&a.ep->fid));
	pattern(&all, 1, true);
	exit(0);
}

static const struct { const char *name; void (*run)(void); } g_cases[] = {
	{ "forbidden", forbidden },	  { "gdrcopy", gdrcopy },	    { "permitted", permitted },
	{ "staged", staged },		  { "p2p_disabled", p2p_disabled }, { "p2p_required", p2p_required },
	{ "closed_region", closed_region }, { "closing", closing },
};

int main(void)
{
	size_t index = 0;

	while (strcmp(g_cases[index].name, getenv("EFA_TEST_CASE")))
		TRUE(++index < COUNT(g_cases));
	fork_pair();
	setenv("EFA_TEST_STANDIN", "dmabuf", 1), setenv("FI_EFA_ENABLE_SHM_TRANSFER", "yes", 1);
	open_endpoint(FI_MSG | FI_RMA | FI_ATOMIC | FI_MULTI_RECV, "efa");
	g_cases[index].run();
	return join_pair();
}
