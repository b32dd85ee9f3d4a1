/* A round: one message of each size, all of one kind and all in flight at once. */

#pragma once

#include "side.h"

enum { TAGGED = 1, UNEXPECTED = 2, CQ_DATA = 4, DELIVERY_COMPLETE = 8, KINDS = 16 };
enum { MTU = 8928, MEDIUM = 64 << 10, READ = 1 << 20, LARGEST = READ + 300001 };
enum { MAX_MESSAGES = 80, MAX_IOVS = 4, GAP = 3, FILLER = 0x55, ARENA = 8 << 20, SHIFTS = 1 << 16 };

#define TAG_BASE 0x7654321000000000
#define DATA_BASE 0xc0de0000
#define MARKER_TAG 1

struct round {
	unsigned kind;
	bool sends, receives;
	/* Every send has descriptors, and no receive has. */
	bool is_exhausted;
};

/* A send or a receive. It is its own context. */
struct op {
	struct fi_context2 context;
	struct iovec iovs[MAX_IOVS];
	void *descs[MAX_IOVS];
	size_t count, len;
	/* Which message of the whole run it is. Its tag, CQ data and bytes follow from that. */
	unsigned number;
	bool is_done;
	struct fi_cq_tagged_entry entry;
	fi_addr_t from;
};

/* One direction's operations, and the registered memory that they use. */
struct lane {
	struct op ops[MAX_MESSAGES], marker;
	unsigned char memory[ARENA];
	struct fid_mr *mr;
	unsigned next_number;
};

static struct lane g_out, g_in;
static size_t g_sizes[MAX_MESSAGES], g_size_count;
static unsigned char g_noise[LARGEST + SHIFTS];

static void sizes_initialize(void)
{
	/* The C provider grants 284,672 bytes at a time, and efa-rs a little over 1 MiB. */
	static const size_t classes[] = {
		READ, 0, 1, 8, LARGEST, 32, 33, 4096, 4097, 2 * MTU, MEDIUM - 1, MEDIUM, MEDIUM + 1,
		300001, READ - 1, READ + 1,
	};

	for (size_t i = 0; i < COUNT(classes); i++)
		g_sizes[g_size_count++] = classes[i];
	/* Each length at which some header just fits, or just does not. */
	for (size_t header = 0; header <= 96; header += 4) {
		g_sizes[g_size_count++] = MTU - header;
		g_sizes[g_size_count++] = MTU - header + 1;
	}
}

static void rounds_initialize(bool is_first)
{
	struct fid_domain *domain = g_side.rig.domain;
	uint32_t seed = 1;

	sizes_initialize();
	for (size_t i = 0; i < sizeof(g_noise); i++)
		g_noise[i] = (seed = seed * 1664525 + 1013904223) >> 24;
	(is_first ? &g_in : &g_out)->next_number = SHIFTS / 2;
	OK(fi_mr_reg(domain, g_out.memory, ARENA, FI_SEND, 0, 0, 0, &g_out.mr, NULL));
	OK(fi_mr_reg(domain, g_in.memory, ARENA, FI_RECV, 0, 0, 0, &g_in.mr, NULL));
}

static void rounds_finalize(void)
{
	OK(fi_close(&g_out.mr->fid));
	OK(fi_close(&g_in.mr->fid));
}

/* Takes a completion, if there is one. */
static void progress(void)
{
	struct fid_cq *cq = g_side.node.rx;
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_tagged_entry entry;
	struct op *op;
	fi_addr_t from;
	ssize_t rc = fi_cq_readfrom(cq, &entry, 1, &from);

	if (rc == -FI_EAGAIN) {
		sched_yield();
		return;
	}
	if (rc == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
		fprintf(stderr, "%s (provider code %d)\n", fi_strerror(error.err), error.prov_errno);
	EQ(rc, 1);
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

/* Lays `op` out from `at` on, in pieces with gaps between. Returns where it ends. */
static unsigned char *op_place(struct op *op, unsigned char *at, size_t room, void *desc)
{
	for (size_t i = 0; i < op->count; i++) {
		size_t len = i + 1 < op->count ? room / (op->count - i + 1) : room;

		op->iovs[i] = (struct iovec){ at, len };
		op->descs[i] = desc;
		at += len + GAP, room -= len;
	}
	return at;
}

/* Iov counts and descriptors vary from message to message, and differently at the two ends. */
static void lane_prepare(struct lane *lane, struct round round)
{
	unsigned char *at = lane->memory;
	bool is_send = lane == &g_out;

	memset(lane->memory, FILLER, ARENA);
	lane->marker = (struct op){ 0 };
	for (size_t i = 0; i < g_size_count; i++) {
		struct op *op = &lane->ops[i];
		unsigned number = lane->next_number++, dice = g_noise[2 * number + is_send];
		bool has_desc = round.is_exhausted ? is_send : dice & 1, is_split = dice & 2;
		size_t len = g_sizes[i], spare = !is_send && dice & 4 ? 100 : 0;

		*op = (struct op){ .len = len, .number = number, .count = 1 };
		if (is_split && len >= 32)
			op->count = 2 + (dice >> 3) % (MAX_IOVS - 1);
		at = op_place(op, at, len + spare, has_desc ? fi_mr_desc(lane->mr) : NULL);
	}
	TRUE(at <= lane->memory + ARENA);
}

static void lane_post(struct lane *lane, unsigned kind)
{
	for (size_t i = 0; i < g_size_count; i++)
		op_post(&lane->ops[i], lane == &g_out, kind);
}

static void op_fill(const struct op *op)
{
	const unsigned char *bytes = g_noise + op->number;

	for (size_t i = 0; i < op->count; bytes += op->iovs[i++].iov_len)
		memcpy(op->iovs[i].iov_base, bytes, op->iovs[i].iov_len);
}

/* Whether the message is in place, and neither the spare room nor the gaps were touched. */
static bool op_is_intact(const struct op *op)
{
	for (size_t i = 0, seen = 0; i < op->count; i++) {
		const unsigned char *bytes = op->iovs[i].iov_base;
		size_t room = op->iovs[i].iov_len, len = op->len - seen < room ? op->len - seen : room;

		if (memcmp(bytes, g_noise + op->number + seen, len))
			return false;
		for (size_t at = len; at < room + GAP; at++)
			if (bytes[at] != FILLER)
				return false;
		seen += len;
	}
	return true;
}

static void op_check_received(const struct op *op, unsigned kind)
{
	uint64_t flags = FI_RECV | (kind & TAGGED ? FI_TAGGED : FI_MSG);

	if (!op_is_intact(op)) {
		fprintf(stderr, "wrong bytes: kind %u, %zu bytes, %zu iovs\n", kind, op->len, op->count);
		exit(1);
	}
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
		lane_prepare(&g_in, round);
	if (round.receives && !(round.kind & UNEXPECTED))
		lane_post(&g_in, round.kind);
	side_barrier(progress);
	if (round.sends) {
		lane_prepare(&g_out, round);
		for (size_t i = 0; i < g_size_count; i++)
			op_fill(&g_out.ops[i]);
		lane_post(&g_out, round.kind);
	}
	if (round.kind & UNEXPECTED) {
		round_await_arrival(round);
		lane_post(&g_in, round.kind);
	}
	round_finish(round);
}
