/* One process of a job: its endpoint, and operations that must each end once. */

#pragma once

#include "job.h"

/* The first version for which the C provider uses RDMA unasked. */
#define RANK_API FI_VERSION(1, 18)
#define ANY FI_ADDR_UNSPEC

/* An operation, whose address is its context. */
struct op {
	struct fi_context2 context;
	bool has_ended;
	int err;
	size_t len;
};

static struct rig g_rig;
static struct node g_node;
/* In a job of two. */
static fi_addr_t g_peer;
/* Called for the data of each write that has some. */
static void (*g_on_data)(uint64_t data);

static inline struct op *ops_alloc(size_t count)
{
	struct op *ops = calloc(count, sizeof(*ops));

	TRUE(ops);
	return ops;
}

static inline void op_end(struct op *op, int err, size_t len)
{
	/* Only an inject or the queue itself fails with no context. */
	if (!op)
		OK(err);
	TRUE(op && !op->has_ended);
	op->has_ended = true, op->err = err, op->len = len;
}

static inline void progress(void)
{
	struct fi_cq_data_entry entries[64];
	struct fi_cq_err_entry error = { 0 };
	ssize_t count = fi_cq_read(g_node.rx, entries, COUNT(entries));

	if (count == -FI_EAGAIN)
		return nap();
	if (count == -FI_EAVAIL) {
		EQ(fi_cq_readerr(g_node.rx, &error, 0), 1);
		g_job->completions++;
		return op_end(error.op_context, error.err, 0);
	}
	TRUE(count > 0);
	g_job->completions += count;
	for (ssize_t i = 0; i < count; i++) {
		if (entries[i].flags & FI_REMOTE_WRITE)
			g_on_data(entries[i].data);
		else
			op_end(entries[i].op_context, 0, entries[i].len);
	}
}

static inline void progress_for(double seconds)
{
	for (double end = now() + seconds; now() < end;)
		progress();
}

/* Posts, and polls for as long as the post is refused. */
#define START(call) do {                                    \
	ssize_t rc_;                                         \
	WAIT((rc_ = (call)) != -FI_EAGAIN, progress);        \
	equal(rc_, 0, #call, __FILE__, __LINE__);            \
} while (0)

#define ENDS(op) WAIT((op)->has_ended, progress)
#define SUCCEEDS(op) do { ENDS(op); OK((op)->err); } while (0)
#define FAILS(op) do { ENDS(op); TRUE((op)->err); } while (0)

static inline struct fi_info *rank_hints(uint64_t caps)
{
	struct fi_info *hints = hints_for(caps | FI_LOCAL_COMM | FI_REMOTE_COMM);

	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	return hints;
}

/* The endpoint is not yet enabled. A `cq_size` of 0 leaves it to the provider. */
static inline void rank_bind(struct fi_info *hints, size_t cq_size)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_DATA, .size = cq_size };
	struct fid_cq *cq;

	g_rig = rig_open_for(RANK_API, hints);
	alarm(JOB_DEADLINE_S);
	OK(fi_cq_open(g_rig.domain, &attr, &cq, NULL));
	g_node = node_bind(g_rig, cq);
}

/* Enables `ep`, and publishes its name as this rank's `index`th. */
static inline void rank_enable(struct fid_ep *ep, int index)
{
	size_t len = ADDR_LEN;

	OK(fi_enable(ep));
	OK(fi_getname(&ep->fid, g_job->names[g_rank][index], &len));
}

static inline fi_addr_t rank_insert(int rank, int index)
{
	fi_addr_t addr;

	EQ(fi_av_insert(g_rig.av, g_job->names[rank][index], 1, &addr, 0, NULL), 1);
	return addr;
}

/* Two ranks learn each other's address. Neither polls. */
static inline void pair_join(void)
{
	rank_enable(g_node.ep, 0);
	barrier(nap);
	g_peer = rank_insert(!g_rank, 0);
	barrier(nap);
}

/* A message each way. */
static inline void pair_exchange(uint64_t tag)
{
	uint64_t out = tag + g_rank, in = ~0ULL;
	struct op sent = { 0 }, received = { 0 };

	START(fi_trecv(g_node.ep, &in, sizeof(in), NULL, g_peer, tag, 0, &received));
	START(fi_tsend(g_node.ep, &out, sizeof(out), NULL, g_peer, tag, &sent));
	SUCCEEDS(&sent);
	SUCCEEDS(&received);
	EQ(in, tag + !g_rank);
	barrier(progress);
}

/* Completes the handshakes of both ranks, after which neither polls. */
static inline void pair_handshake(void)
{
	pair_exchange(100);
	pair_exchange(200);
	progress_for(0.02);
	barrier(nap);
}

static inline void pair_open(uint64_t caps)
{
	rank_bind(rank_hints(FI_TAGGED | caps), 0);
	pair_join();
	pair_handshake();
}

/* Takes `count` messages of tag 0 and `len` bytes, which must begin with 0, 1, 2 and so on. */
static inline void receive_numbered(long count, size_t len)
{
	uint64_t *in = malloc(len);

	for (long number = 0; number < count; number++) {
		struct op op = { 0 };

		START(fi_trecv(g_node.ep, in, len, NULL, ANY, 0, 0, &op));
		SUCCEEDS(&op);
		EQ(op.len, len);
		EQ(*in, number);
	}
	free(in);
}

static inline bool is_all(const unsigned char *bytes, int value, size_t len)
{
	return !len || (*bytes == value && !memcmp(bytes, bytes + 1, len - 1));
}
