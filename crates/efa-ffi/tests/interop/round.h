/* A round: one message of each size, all of one kind and all in flight at once. */

#pragma once

#include "direction.h"

enum { TAGGED = 1, UNEXPECTED = 2, CQ_DATA = 4, DELIVERY_COMPLETE = 8, KINDS = 16 };
enum { MAX_RTM_HEADER = 96, SPARE = 100 };

#define TAG_BASE 0x7654321000000000
#define MARKER_TAG 1

struct round {
	unsigned kind;
	bool sends, receives;
	/* Every send has descriptors, and no receive has. */
	bool is_exhausted;
};

/* Takes a completion, if there is one. */
static void progress(void)
{
	struct fi_cq_tagged_entry entry;
	struct op *op;
	fi_addr_t from;

	if (!side_poll(&entry, &from))
		return;
	op = entry.op_context;
	TRUE(!op->is_done);
	op->is_done = true, op->entry = entry, op->from = from;
}

static void op_await(const struct op *op)
{
	while (!op->is_done)
		progress();
}

static ssize_t op_try(struct op *op, bool is_send, unsigned kind)
{
	struct fid_ep *ep = g_side.node.ep;
	uint64_t flags = FI_COMPLETION, data = DATA_BASE + op->number;
	uint64_t tag = op->count ? TAG_BASE + op->number : MARKER_TAG;
	struct fi_msg msg = { op->iovs, op->descs, op->count ?: 1, g_side.peer, op, data };
	struct fi_msg_tagged tagged = { op->iovs, op->descs, msg.iov_count, g_side.peer, tag, 0, op, data };

	if (!is_send)
		return kind & TAGGED ? fi_trecvmsg(ep, &tagged, flags) : fi_recvmsg(ep, &msg, flags);
	flags |= kind & CQ_DATA ? FI_REMOTE_CQ_DATA : 0;
	flags |= kind & DELIVERY_COMPLETE ? FI_DELIVERY_COMPLETE : 0;
	return kind & TAGGED ? fi_tsendmsg(ep, &tagged, flags) : fi_sendmsg(ep, &msg, flags);
}

static void op_post(struct op *op, bool is_send, unsigned kind)
{
	ssize_t rc;

	while ((rc = op_try(op, is_send, kind)) == -FI_EAGAIN)
		progress();
	OK(rc);
}

static void direction_post(struct direction *dir, unsigned kind)
{
	for (size_t i = 0; i < g_size_count; i++)
		op_post(&dir->ops[i], dir == &g_out, kind);
}

static void op_check_received(const struct op *op, unsigned kind)
{
	uint64_t flags = FI_RECV | (kind & TAGGED ? FI_TAGGED : FI_MSG);

	op_check_bytes(op, kind);
	EQ(op->entry.len, op->len);
	EQ(op->from, g_side.peer);
	EQ(op->entry.flags & flags, flags);
	/* 1.17 drops this flag from an unexpected message, whoever sent it. */
	if (!(g_side.is_old_stock && kind & UNEXPECTED))
		EQ(!!(op->entry.flags & FI_REMOTE_CQ_DATA), !!(kind & CQ_DATA));
	if (kind & CQ_DATA)
		EQ(op->entry.data, DATA_BASE + op->number);
	if (kind & TAGGED)
		EQ(op->entry.tag, TAG_BASE + op->number);
}

/* Messages are matched in order, so once a marker is here all before it are unexpected. */
static void round_await_arrival(struct round round)
{
	op_post(&g_out.marker, true, TAGGED);
	op_post(&g_in.marker, false, TAGGED);
	op_await(&g_out.marker);
	op_await(&g_in.marker);
	for (size_t i = 0; round.kind & DELIVERY_COMPLETE && i < g_size_count; i++)
		TRUE(!g_out.ops[i].is_done);
	side_barrier(progress);
}

static void round_finish(struct round round)
{
	for (size_t i = 0; round.receives && i < g_size_count; i++) {
		op_await(&g_in.ops[i]);
		op_check_received(&g_in.ops[i], round.kind);
	}
	for (size_t i = 0; round.sends && i < g_size_count; i++) {
		op_await(&g_out.ops[i]);
		TRUE(g_out.ops[i].entry.flags & FI_SEND);
	}
	side_barrier(progress);
}

static void round_play(struct round round)
{
	if (round.receives)
		direction_prepare(&g_in, round.is_exhausted, SPARE);
	if (round.receives && !(round.kind & UNEXPECTED))
		direction_post(&g_in, round.kind);
	side_barrier(progress);
	if (round.sends) {
		direction_prepare(&g_out, round.is_exhausted, 0);
		for (size_t i = 0; i < g_size_count; i++)
			op_fill(&g_out.ops[i]);
		direction_post(&g_out, round.kind);
	}
	if (round.kind & UNEXPECTED) {
		round_await_arrival(round);
		direction_post(&g_in, round.kind);
	}
	round_finish(round);
}
