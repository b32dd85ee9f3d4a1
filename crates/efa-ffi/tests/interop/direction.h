/* One operation of each size in each direction: where its bytes lie, and what they are. */

#pragma once

#include "side.h"

enum { MTU = 8928, MEDIUM = 64 << 10, READ = 1 << 20, LARGEST = READ + 300001 };
enum { MAX_MESSAGES = 104, MAX_IOVS = 4, GAP = 3, FILLER = 0x55, ARENA = 8 << 20, SHIFTS = 1 << 16 };

#define DATA_BASE 0xc0de0000

/* One end of a transfer. It is its own context. */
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
struct direction {
	struct op ops[MAX_MESSAGES], marker;
	unsigned char memory[ARENA];
	struct fid_mr *mr;
	unsigned next_number;
};

static struct direction g_out, g_in;
static size_t g_sizes[MAX_MESSAGES], g_size_count;
static unsigned char g_noise[LARGEST + SHIFTS];

static void sizes_initialize(size_t max_header)
{
	/* The C provider grants 284,672 bytes at a time, and efa-rs a little over 1 MiB. */
	static const size_t classes[] = {
		READ, 0, 1, 8, LARGEST, 32, 33, 4096, 4097, 2 * MTU, MEDIUM - 1, MEDIUM, MEDIUM + 1,
		300001, READ - 1, READ + 1,
	};

	for (size_t i = 0; i < COUNT(classes); i++)
		g_sizes[g_size_count++] = classes[i];
	/* Each length at which some header just fits, or just does not. */
	for (size_t header = 0; header <= max_header; header += 4) {
		g_sizes[g_size_count++] = MTU - header;
		g_sizes[g_size_count++] = MTU - header + 1;
	}
}

static void directions_initialize(size_t max_header, uint64_t out_access, uint64_t in_access)
{
	struct fid_domain *domain = g_side.rig.domain;
	uint32_t seed = 1;

	sizes_initialize(max_header);
	for (size_t i = 0; i < sizeof(g_noise); i++) {
		g_noise[i] = (seed = seed * 1664525 + 1013904223) >> 24;
		/* So that no byte seems to have arrived before it has. */
		g_noise[i] += g_noise[i] == FILLER;
	}
	(g_side.is_first ? &g_in : &g_out)->next_number = SHIFTS / 2;
	OK(fi_mr_reg(domain, g_out.memory, ARENA, out_access, 0, 0, 0, &g_out.mr, NULL));
	OK(fi_mr_reg(domain, g_in.memory, ARENA, in_access, 0, 0, 0, &g_in.mr, NULL));
}

static void directions_finalize(void)
{
	OK(fi_close(&g_out.mr->fid));
	OK(fi_close(&g_in.mr->fid));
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

/*
 * Iov counts and descriptors vary from one operation to the next, and differently at the two ends.
 * Some get `spare` room. If `is_exhausted`, just the sources have descriptors.
 */
static void direction_prepare(struct direction *dir, bool is_exhausted, size_t spare)
{
	unsigned char *at = dir->memory;
	bool is_send = dir == &g_out;

	memset(dir->memory, FILLER, ARENA);
	dir->marker = (struct op){ 0 };
	for (size_t i = 0; i < g_size_count; i++) {
		struct op *op = &dir->ops[i];
		unsigned number = dir->next_number++, dice = g_noise[2 * number + is_send];
		bool has_desc = is_exhausted ? is_send : dice & 1, is_split = dice & 2;
		size_t len = g_sizes[i], room = len + (dice & 4 ? spare : 0);

		*op = (struct op){ .len = len, .number = number, .count = 1 };
		if (is_split && len >= 32)
			op->count = 2 + (dice >> 3) % (MAX_IOVS - 1);
		at = op_place(op, at, room, has_desc ? fi_mr_desc(dir->mr) : NULL);
	}
	TRUE(at <= dir->memory + ARENA);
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

static void op_check_bytes(const struct op *op, unsigned kind)
{
	if (!op_is_intact(op)) {
		fprintf(stderr, "wrong bytes: kind %u, %zu bytes, %zu iovs\n", kind, op->len, op->count);
		exit(1);
	}
}
