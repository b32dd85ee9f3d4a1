/*
 * Two processes, each on efa-rs or on the C provider, compare what atomics they offer. Each then
 * does all of them to the other, on like memory, and the two memories must end alike. pair.h has
 * the arguments.
 */

#include "elements.h"
#include "pair.h"

enum family { WRITE, FETCH, COMPARE, FAMILIES };
enum form { SINGLE, VECTOR, MESSAGE, INJECT, FORMS };
/* Beyond the last of each in any release. */
enum { TYPES = 24, OPS = 24 };
/* Every triple of a target's value, an operand and a value to compare. */
enum { ELEMENTS = VALUES * VALUES * VALUES, ROOM = 9000 };
/* The C provider's limit leaves no room for CQ data or the padding of a raw address. */
enum { HEADER_SLACK = 16 };

struct atomic {
	enum family family;
	enum fi_datatype type;
	enum fi_op op;
	size_t size, count;
};

/* What is not offered has size 0. */
static struct fi_atomic_attr g_table[FAMILIES][TYPES][OPS], g_peers_table[FAMILIES][TYPES][OPS];

static struct {
	unsigned char targets[OPS][ROOM], results[OPS][ROOM];
	unsigned char start[ROOM], operands[ROOM], compares[ROOM], scratch[8];
} g_memory;

static struct fid_mr *g_mr;
static struct fi_rma_ioc g_peers_targets;
static struct fi_context2 g_contexts[OPS + 1];
static unsigned g_pending;

static void progress(void)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t from;

	if (side_poll(&entry, &from))
		TRUE(entry.flags & FI_ATOMIC && g_pending--);
}

static void differ(struct atomic it, const char *what, size_t where)
{
	fprintf(stderr, "family %d, datatype %d, op %d: %s %zu\n", it.family, it.type, it.op, what, where);
	exit(1);
}

static void tables_compare(void)
{
	static const uint64_t flags[FAMILIES] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	struct fi_atomic_attr *ours = **g_table, *theirs = **g_peers_table;
	unsigned offered = 0;

	for (unsigned i = 0; i < FAMILIES * TYPES * OPS; i++) {
		int rc = fi_query_atomic(g_side.rig.domain, i / OPS % TYPES, i % OPS, &ours[i],
					 flags[i / OPS / TYPES]);

		EQ(rc, ours[i].size ? 0 : -FI_EOPNOTSUPP);
		offered += !rc;
	}
	side_swap(ours, theirs, sizeof(g_table));
	for (unsigned i = 0; i < FAMILIES * TYPES * OPS; i++) {
		struct atomic it = { i / OPS / TYPES, i / OPS % TYPES, i % OPS, ours[i].size, ours[i].count };

		if (it.size != theirs[i].size)
			differ(it, "the peer's size is", theirs[i].size);
		if (it.count * it.size + HEADER_SLACK < theirs[i].count * it.size)
			differ(it, "the peer's count is", theirs[i].count);
	}
	TRUE(offered > 0);
	if (g_side.is_first)
		printf("%u atomics\n", offered);
}

/* `count` elements from `at`, in as many uneven pieces. */
static void iocs_split(struct fi_ioc *iocs, size_t pieces, unsigned char *at, struct atomic it)
{
	for (size_t i = 0, left = it.count; i < pieces; i++) {
		iocs[i] = (struct fi_ioc){ at, i + 1 < pieces ? left / 3 : left };
		at += iocs[i].count * it.size, left -= iocs[i].count;
	}
}

static ssize_t atomic_try(struct atomic it, enum form form, void *results, void *context)
{
	struct fid_ep *ep = g_side.node.ep;
	void *desc = fi_mr_desc(g_mr), *descs[] = { desc, desc, desc, desc };
	void *operands = g_memory.operands, *compares = g_memory.compares;
	uint64_t addr = g_peers_targets.addr + it.op * ROOM, key = g_peers_targets.key;
	uint64_t flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	/* 2.6 fills each of several result buffers from the start of the answer. */
	size_t half = it.count / 2, outs = g_side.is_ours || g_side.is_old_stock ? 2 : 1;
	struct fi_rma_ioc halves[] = { { addr, half, key }, { addr + half * it.size, it.count - half, key } };
	struct fi_ioc in[4], like[3], out[2];
	struct fi_msg_atomic msg = { in, descs, 4, g_side.peer, halves, 2, it.type, it.op, context, 0 };
	fi_addr_t to = g_side.peer;

	iocs_split(in, 4, operands, it);
	iocs_split(like, 3, compares, it);
	iocs_split(out, outs, results, it);
	/* The C provider gets a compare with two ranges wrong. */
	if (it.family == COMPARE)
		msg.rma_iov_count = 1, halves->count = it.count;
	switch (it.family * FORMS + form) {
	case WRITE * FORMS + SINGLE:
		return fi_atomic(ep, operands, it.count, desc, to, addr, key, it.type, it.op, context);
	case WRITE * FORMS + VECTOR:
		return fi_atomicv(ep, in, descs, 4, to, addr, key, it.type, it.op, context);
	case WRITE * FORMS + MESSAGE:
		return fi_atomicmsg(ep, &msg, flags);
	case WRITE * FORMS + INJECT:
		return fi_inject_atomic(ep, operands, it.count, to, addr, key, it.type, it.op);
	case FETCH * FORMS + SINGLE:
		return fi_fetch_atomic(ep, operands, it.count, desc, results, desc, to, addr, key,
				       it.type, it.op, context);
	case FETCH * FORMS + VECTOR:
		return fi_fetch_atomicv(ep, in, descs, 4, out, descs, outs, to, addr, key, it.type, it.op,
					context);
	case FETCH * FORMS + MESSAGE:
		return fi_fetch_atomicmsg(ep, &msg, out, descs, outs, flags);
	case COMPARE * FORMS + SINGLE:
		return fi_compare_atomic(ep, operands, it.count, desc, compares, desc, results, desc, to,
					 addr, key, it.type, it.op, context);
	case COMPARE * FORMS + VECTOR:
		return fi_compare_atomicv(ep, in, descs, 4, like, descs, 3, out, descs, outs, to, addr, key,
					  it.type, it.op, context);
	default:
		return fi_compare_atomicmsg(ep, &msg, like, descs, 3, out, descs, outs, flags);
	}
}

static void atomic_post(struct atomic it, enum form form, void *results, void *context)
{
	ssize_t rc;

	while ((rc = atomic_try(it, form, results, context)) == -FI_EAGAIN)
		progress();
	OK(rc);
	g_pending += form != INJECT;
}

/* Atomics are in order, so all have taken effect once one more has fetched. */
static void atomics_finish(void)
{
	struct atomic last = { FETCH, FI_UINT64, FI_ATOMIC_READ, 8, 1 };

	atomic_post(last, SINGLE, g_memory.scratch, &g_contexts[OPS]);
	while (g_pending)
		progress();
}

static void memory_prepare(struct atomic it)
{
	memset(&g_memory, 0, sizeof(g_memory));
	for (size_t i = 0; i < ROOM / it.size; i++) {
		element_set(g_memory.start + i * it.size, it.type, it.size, i);
		element_set(g_memory.operands + i * it.size, it.type, it.size, i / VALUES);
		element_set(g_memory.compares + i * it.size, it.type, it.size, i / VALUES / VALUES);
	}
	for (unsigned op = 0; op < OPS; op++)
		memcpy(g_memory.targets[op], g_memory.start, ROOM);
	side_barrier(progress);
}

static void atomic_check(struct atomic it, const unsigned char *theirs)
{
	const unsigned char *ours = g_memory.targets[it.op];
	size_t len = it.count * it.size, fetched = it.family == WRITE ? 0 : len;

	for (size_t at = 0; at < len; at += it.size)
		if (!elements_agree(ours + at, theirs + at, it.type, it.size))
			differ(it, "the targets disagree at element", at / it.size);
	EQ(!memcmp(ours, g_memory.start, len), it.op == FI_ATOMIC_READ);
	OK(memcmp(ours + len, g_memory.start + len, ROOM - len));
	for (size_t at = 0; at < ROOM; at++)
		if (g_memory.results[it.op][at] != (at < fetched ? g_memory.start[at] : 0))
			differ(it, "the result is wrong at byte", at);
}

/* Each operation that there is for one family and datatype, all in flight at once. */
static void round_play(enum family family, enum fi_datatype type, enum form form)
{
	static unsigned char peers_targets[OPS][ROOM];
	struct atomic all[OPS];
	size_t count = 0;

	for (unsigned op = 0; op < OPS; op++)
		if (g_table[family][type][op].size)
			all[count++] = (struct atomic){ family, type, op, g_table[family][type][op].size, ELEMENTS };
	if (!count)
		return;
	memory_prepare(*all);
	for (size_t i = 0; i < count; i++)
		atomic_post(all[i], form, g_memory.results[all[i].op], &g_contexts[i]);
	atomics_finish();
	side_barrier(progress);
	side_swap(g_memory.targets, peers_targets, sizeof(peers_targets));
	for (size_t i = 0; i < count; i++)
		atomic_check(all[i], peers_targets[all[i].op]);
}

/* As many bytes as the initiator says that it takes. Before any handshake, the first time. */
static void longest_play(bool initiates)
{
	const struct fi_atomic_attr *attr = &(initiates ? g_table : g_peers_table)[FETCH][FI_UINT8][FI_SUM];
	struct atomic it = { FETCH, FI_UINT8, FI_SUM, 1, attr->count };

	memory_prepare(it);
	if (initiates) {
		atomic_post(it, SINGLE, g_memory.results[FI_SUM], g_contexts);
		atomics_finish();
		OK(memcmp(g_memory.results[FI_SUM], g_memory.start, it.count));
	}
	side_barrier(progress);
	for (size_t at = 0; !initiates && at < ROOM; at++)
		EQ(g_memory.targets[FI_SUM][at],
		   (uint8_t)(g_memory.start[at] + (at < it.count ? g_memory.operands[at] : 0)));
}

static void play(const char *option)
{
	uint64_t access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	struct fi_rma_ioc targets = { .addr = (uintptr_t)g_memory.targets };

	TRUE(!*option);
	OK(fi_mr_reg(g_side.rig.domain, &g_memory, sizeof(g_memory), access, 0, 0, 0, &g_mr, NULL));
	targets.key = fi_mr_key(g_mr);
	side_swap(&targets, &g_peers_targets, sizeof(targets));
	tables_compare();
	longest_play(g_side.is_first);
	longest_play(!g_side.is_first);
	for (enum family family = 0; family < FAMILIES; family++)
		for (unsigned type = 0; type < TYPES; type++)
			for (enum form form = 0; form < (family == WRITE ? FORMS : INJECT); form++)
				round_play(family, type, form);
	OK(fi_close(&g_mr->fid));
	side_close();
}

int main(int argc, char **argv)
{
	return pair_run(argc, argv, (struct script){ FI_MSG | FI_RMA | FI_ATOMIC, play });
}
