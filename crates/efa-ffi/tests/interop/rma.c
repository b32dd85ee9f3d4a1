/*
 * Two processes, each on efa-rs or on the C provider, write and read each other's memory in every
 * size class and form, and verify every byte. pair.h has the arguments.
 */

#include <rdma/fi_rma.h>

#include "direction.h"
#include "pair.h"

/* Any mix of the first three is a kind of write. */
enum { CQ_DATA = 1, DELIVERY_COMPLETE = 2, INJECT = 4, READS = 8 };
enum { MAX_RTW_HEADER = 168, MAX_INJECT = 4096 };

/* Where a process has laid out what its peer is to reach. */
struct map {
	struct fi_rma_iov iovs[MAX_MESSAGES][MAX_IOVS];
	size_t counts[MAX_MESSAGES];
};

static struct map g_peers_map;
static unsigned g_kind;

/* The data says which write it is, and all of that must be here by now. */
static struct op *written_op(const struct fi_cq_tagged_entry *entry)
{
	size_t index = entry->data - DATA_BASE - g_in.ops[0].number;

	TRUE(g_kind & CQ_DATA && index < g_size_count);
	TRUE(entry->flags & FI_REMOTE_CQ_DATA);
	op_check_bytes(&g_in.ops[index], g_kind);
	return &g_in.ops[index];
}

static void progress(void)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t from;
	struct op *op;

	if (!side_poll(&entry, &from))
		return;
	op = entry.flags & FI_REMOTE_WRITE ? written_op(&entry) : entry.op_context;
	TRUE(!op->is_done);
	op->is_done = true, op->entry = entry;
}

static void maps_swap(const struct direction *dir)
{
	static struct map map;

	for (size_t i = 0; i < g_size_count; i++) {
		const struct iovec *iovs = dir->ops[i].iovs;

		map.counts[i] = dir->ops[i].count;
		for (size_t j = 0; j < map.counts[i]; j++)
			map.iovs[i][j] = (struct fi_rma_iov){
				(uintptr_t)iovs[j].iov_base, iovs[j].iov_len, fi_mr_key(dir->mr) };
	}
	side_swap(&map, &g_peers_map, sizeof(map));
}

/* By RDMA, the C provider can inject only from one buffer to one range. */
static bool is_injected(const struct op *op)
{
	return g_kind & INJECT && op->len <= MAX_INJECT &&
	       (g_side.is_ours || op->count + g_peers_map.counts[op - g_out.ops] == 2);
}

/* Each operation takes the simplest call that can express it. */
static ssize_t read_try(struct op *op, const struct fi_msg_rma *msg)
{
	struct fid_ep *ep = g_side.node.ep;
	uint64_t addr = msg->rma_iov->addr, key = msg->rma_iov->key;

	if (msg->rma_iov_count > 1)
		return fi_readmsg(ep, msg, FI_COMPLETION);
	if (op->count > 1)
		return fi_readv(ep, op->iovs, op->descs, op->count, msg->addr, addr, key, op);
	return fi_read(ep, op->iovs->iov_base, op->len, *op->descs, msg->addr, addr, key, op);
}

static ssize_t write_try(struct op *op, const struct fi_msg_rma *msg)
{
	struct fid_ep *ep = g_side.node.ep;
	uint64_t addr = msg->rma_iov->addr, key = msg->rma_iov->key, flags = FI_COMPLETION;
	void *bytes = op->iovs->iov_base;
	ssize_t rc;

	flags |= g_kind & CQ_DATA ? FI_REMOTE_CQ_DATA : 0;
	flags |= g_kind & DELIVERY_COMPLETE ? FI_DELIVERY_COMPLETE : 0;
	flags |= is_injected(op) ? FI_INJECT : 0;
	if (msg->rma_iov_count > 1 || g_kind & DELIVERY_COMPLETE ||
	    (op->count > 1 && flags != FI_COMPLETION))
		return fi_writemsg(ep, msg, flags);
	if (op->count > 1)
		return fi_writev(ep, op->iovs, op->descs, op->count, msg->addr, addr, key, op);
	if (!is_injected(op) && g_kind & CQ_DATA)
		return fi_writedata(ep, bytes, op->len, *op->descs, msg->data, msg->addr, addr, key, op);
	if (!is_injected(op))
		return fi_write(ep, bytes, op->len, *op->descs, msg->addr, addr, key, op);
	rc = g_kind & CQ_DATA ? fi_inject_writedata(ep, bytes, op->len, msg->data, msg->addr, addr, key)
			      : fi_inject_write(ep, bytes, op->len, msg->addr, addr, key);
	/* These have no completion. */
	op->is_done = !rc, op->entry.flags = FI_RMA | FI_WRITE;
	return rc;
}

static void op_post(struct op *op, size_t index)
{
	struct fi_msg_rma msg = { op->iovs, op->descs, op->count, g_side.peer, g_peers_map.iovs[index],
				  g_peers_map.counts[index], op, DATA_BASE + op->number };
	ssize_t rc;

	/* Given a descriptor, 1.17 goes on reading an injected buffer. */
	if (g_side.is_old_stock && is_injected(op))
		*op->descs = NULL;
	/* Without one, it crashes on an empty read. */
	if (g_side.is_old_stock && g_kind & READS && !op->len)
		*op->descs = fi_mr_desc(g_in.mr);
	while ((rc = g_kind & READS ? read_try(op, &msg) : write_try(op, &msg)) == -FI_EAGAIN)
		progress();
	OK(rc);
	/* The buffer is ours again. */
	for (size_t i = 0; is_injected(op) && i < op->count; i++)
		memset(op->iovs[i].iov_base, 0, op->iovs[i].iov_len);
}

static void direction_run(struct direction *dir)
{
	uint64_t flags = FI_RMA | (g_kind & READS ? FI_READ : FI_WRITE);

	for (size_t i = 0; i < g_size_count; i++)
		op_post(&dir->ops[i], i);
	for (struct op *op = dir->ops; op < dir->ops + g_size_count; op++) {
		while (!op->is_done)
			progress();
		EQ(op->entry.flags & flags, flags);
	}
}

/* Only a plain write may still be on its way once its initiator has seen it complete. */
static void arrivals_check(void)
{
	for (struct op *op = g_in.ops; op < g_in.ops + g_size_count; op++) {
		if (g_kind & (READS | DELIVERY_COMPLETE))
			op_check_bytes(op, g_kind);
	}
	for (struct op *op = g_in.ops; op < g_in.ops + g_size_count; op++) {
		while (g_kind & CQ_DATA ? !op->is_done : !op_is_intact(op))
			progress();
		if (g_kind & CQ_DATA)
			EQ(op->entry.len, op->len);
	}
}

/* One operation of each size, all in flight at once. */
static void round_play(unsigned kind, bool initiates, bool is_target)
{
	g_kind = kind;
	direction_prepare(&g_in, false, 0);
	direction_prepare(&g_out, false, 0);
	for (size_t i = 0; i < g_size_count; i++)
		op_fill(&g_out.ops[i]);
	maps_swap(kind & READS ? &g_out : &g_in);
	if (initiates)
		direction_run(kind & READS ? &g_in : &g_out);
	side_barrier(progress);
	if (kind & READS ? initiates : is_target)
		arrivals_check();
	side_barrier(progress);
}

static void play(const char *option)
{
	bool starts_by_reading = !strcmp(option, "read-first");

	TRUE(starts_by_reading || !*option);
	directions_initialize(MAX_RTW_HEADER, FI_WRITE | FI_REMOTE_READ, FI_READ | FI_REMOTE_WRITE);
	/* Before any handshake. */
	round_play(starts_by_reading ? READS : CQ_DATA, g_side.is_first, !g_side.is_first);
	for (unsigned kind = 0; kind <= READS; kind++)
		round_play(kind, true, true);
	round_play(READS, true, true);
	directions_finalize();
	side_close();
}

int main(int argc, char **argv)
{
	return pair_run(argc, argv, (struct script){ FI_MSG | FI_RMA, play });
}
