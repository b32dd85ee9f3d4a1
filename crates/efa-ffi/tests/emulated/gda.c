/*
 * "efa gda ops", with the processor in the place of a GPU. The arguments say what the adapter and
 * rdma-core have: rings, dmabuf, cntrs, id64, wide. It runs on the C provider too.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <endian.h>
#include <sys/mman.h>

#include "../c/transcript.h"
#include "gpu.h"

enum { DEPTH = 64, SLOT = 256, PAGE = 4096, CNTR_MAX = INT32_MAX };

static char **g_features;
static struct rig g_rig;
static struct fi_efa_ops_gda *g_ops;
static struct { uint8_t out[BATCH][SLOT], in[BATCH][SLOT]; } g_memory;
static struct window g_window;
static uint32_t g_lkey;
static struct fi_context2 g_context;

static bool has(const char *feature)
{
	for (char **it = g_features; *it; it++)
		if (!strcmp(*it, feature))
			return true;
	return false;
}

static struct fi_info *direct_hints(uint64_t mode)
{
	struct fi_info *hints = hints_for(0);

	hints->mode = FI_CONTEXT2 | mode;
	hints->fabric_attr->name = strdup("efa-direct");
	hints->domain_attr->mr_mode = FI_MR_LOCAL;
	return hints;
}

static void start_with(struct fi_info *hints)
{
	g_rig = rig_open_for(fi_version(), hints);
	g_rig.info->tx_attr->size = g_rig.info->rx_attr->size = DEPTH;
	OK(fi_open_ops(&g_rig.domain->fid, FI_EFA_GDA_OPS, 0, (void **)&g_ops, NULL));
	g_window = window_open(g_rig, &g_memory, sizeof(g_memory), FI_SEND | FI_RECV | FI_READ | FI_WRITE |
			       (g_rig.info->caps & FI_RMA ? REMOTE : 0));
	g_lkey = g_ops->get_mr_lkey(g_window.mr);
}

static void start(uint64_t mode)
{
	start_with(direct_hints(mode));
}

static void stop(void)
{
	window_close(g_window), rig_close(g_rig);
}

static struct fid_cq *ordinary_cq(void)
{
	struct fid_cq *cq;

	OK(fi_cq_open(g_rig.domain, &(struct fi_cq_attr){ .size = DEPTH, .format = FI_CQ_FORMAT_DATA }, &cq, NULL));
	return cq;
}

static struct cq_ring ring_of(struct fid_cq *cq)
{
	struct cq_ring ring = { 0 };

	OK(g_ops->query_cq(cq, &ring.attr));
	TRUE(ring.attr.entry_size == sizeof(struct cqe) && ring.attr.num_entries >= DEPTH);
	return ring;
}

static struct target target_of(struct node from, struct node to)
{
	struct target target;

	OK(g_ops->query_addr(from.ep, to.addr, &target.ahn, &target.qpn, &target.qkey));
	return target;
}

static struct gpu gpu_of(struct node node, struct cq_ring *tx, struct cq_ring *rx)
{
	struct gpu gpu = { .node = node, .self = target_of(node, node), .tx = tx, .rx = rx };
	/* In libfabric 2.6 `caps` is padding. Nothing may be written after it. */
	union { struct fi_efa_wq_attr attr; uint16_t words[20]; } sq, rq;

	memset(&sq, 0xee, sizeof(sq)), memset(&rq, 0xee, sizeof(rq));
	OK(g_ops->query_qp_wqs(node.ep, &sq.attr, &rq.attr));
	TRUE(sq.words[16] == 0xeeee && rq.words[16] == 0xeeee);
	TRUE(sq.words[14] == (has("id64") && !is_stock()) && rq.words[14] == 0);
	TRUE(sq.attr.num_entries == DEPTH && sq.attr.max_batch >= BATCH);
	TRUE(rq.attr.entry_size == sizeof(struct recv_wqe) && rq.attr.num_entries >= 3 * DEPTH);
	gpu.sq.attr = sq.attr, gpu.rq.attr = rq.attr;
	return gpu;
}

static struct range local(void *at, uint32_t len)
{
	return (struct range){ len, g_lkey, (uintptr_t)at };
}

static struct range remote(void *at, uint32_t len)
{
	return (struct range){ len, g_window.key, (uintptr_t)at };
}

static void new_bytes(void)
{
	static unsigned round;

	round++;
	for (size_t i = 0; i < sizeof(g_memory.out); i++)
		g_memory.out[i / SLOT][i % SLOT] = 1 + (i + round) % 251;
	memset(g_memory.in, 0, sizeof(g_memory.in));
}

static void arrived(int from, int to, size_t len)
{
	OK(memcmp(g_memory.out[from], g_memory.in[to], len));
	for (size_t i = len; i < SLOT; i++)
		OK(g_memory.in[to][i]);
}

/* The length of request `index` of a batch. The first three sends are inline. */
static uint32_t len_of(int index)
{
	return index < 3 ? 32 >> index : SLOT - index;
}

/* Posts a batch of one operation from `a` to `b`, and checks its CQEs and bytes. */
static void batch(struct gpu *a, struct gpu *b, int op)
{
	static uint64_t serial;
	uint64_t id = ++serial * 0x0101010101010108 & (has("id64") ? ~7ULL : 0xfff8);
	bool takes_receive = op == OP_SEND || (op == OP_WRITE && g_rig.info->mode & FI_RX_CQ_DATA);
	int sent = 0, received = 0;

	new_bytes();
	for (int i = 0; i < BATCH && takes_receive; i++)
		post_recv(b, id + i, (struct range[]){ local(g_memory.in[i], 5), local(g_memory.in[i] + 5, SLOT - 5) }, 2);
	doorbell(&b->rq);
	for (int i = 0; i < BATCH; i++) {
		struct send_wqe wqe = { .op = op | (op == OP_READ ? 0 : HAS_IMM), .count = 1, .imm = op == OP_READ ? 0 : i };
		void *out = g_memory.out[i], *in = g_memory.in[i];

		if (op == OP_SEND && i < 3)
			wqe.op |= INLINE, memcpy(wqe.bytes, out, wqe.count = len_of(i));
		else if (op == OP_SEND)
			wqe.ranges[0] = local(out, len_of(i));
		else
			wqe.ranges[0] = remote(op == OP_READ ? out : in, len_of(i)),
			wqe.ranges[1] = local(op == OP_READ ? in : out, len_of(i));
		post(a, b->self, id + i, wqe);
	}
	doorbell(&a->sq);
	complete(a, BATCH, b, op == OP_READ ? 0 : BATCH);
	for (int i = 0; i < BATCH; i++) {
		struct cqe *tx = &a->sent[i], *rx = &b->received[i];

		TRUE(!tx->status && (tx->flags >> 4 & 7) == op);
		EQ((has("id64") ? send_id(tx) : tx->id) & ~7ULL, id);
		sent |= 1 << tx->id % BATCH;
		if (op == OP_READ) {
			arrived(i, i, len_of(i));
			continue;
		}
		TRUE(!rx->status && (rx->flags >> 4 & 7) == op && rx->flags & CQE_HAS_IMM && rx->imm < BATCH);
		TRUE(rx->len == len_of(rx->imm) && rx->ahn == a->self.ahn && rx->src_qpn == a->self.qpn);
		TRUE(takes_receive ? (rx->id & ~7) == (uint16_t)id : rx->flags & UNSOLICITED);
		arrived(rx->imm, op == OP_SEND ? rx->id % BATCH : rx->imm, rx->len);
		received |= 1 << rx->imm;
	}
	TRUE(sent == 0xff && received == (op == OP_READ ? 0 : 0xff));
}

/* Goes on until every ring has wrapped twice, so that it has had both phases and is back at the first. */
static void exchange(struct gpu *a, struct gpu *b)
{
	while (a->sq.produced <= 2 * DEPTH || b->rq.produced <= 2 * b->rq.attr.num_entries ||
	       a->tx->consumed <= 2 * a->tx->attr.num_entries || b->rx->consumed <= 2 * b->rx->attr.num_entries)
		for (int op = OP_SEND; op <= OP_WRITE; op++)
			batch(a, b, op);
	batch(b, a, OP_SEND);
}

/* As NCCL's plug-in does it: an ordinary queue for each endpoint, which it asks about last. */
static void one_queue_each(uint64_t mode, size_t inject_size)
{
	struct fi_info *hints = direct_hints(mode);
	struct cq_ring rings[2];
	struct gpu gpus[2];

	hints->tx_attr->inject_size = inject_size;
	start_with(hints);
	for (int i = 0; i < 2; i++) {
		struct node node = node_bind(g_rig, ordinary_cq());

		node_enable(g_rig, &node);
		gpus[i] = gpu_of(node, &rings[i], &rings[i]);
		EQ(gpus[i].sq.attr.entry_size, inject_size > 32 ? 128 : 64);
		rings[i] = ring_of(node.tx);
	}
	exchange(&gpus[0], &gpus[1]);
	node_close(gpus[0].node), node_close(gpus[1].node);
	stop();
}

/* Both endpoints send on one queue and receive on another. The rings are known before they exist. */
static void shared_queues(struct fid_cq *tx, struct fid_cq *rx, struct cq_ring sends, struct cq_ring receives)
{
	struct gpu a = gpu_of(node_open_with(g_rig, tx, rx, 0), &sends, &receives);
	struct gpu b = gpu_of(node_open_with(g_rig, tx, rx, 0), &sends, &receives);

	exchange(&a, &b);
	/* Closing is safe with a receive posted, and leaves the others' rings as they were. */
	post_recv(&b, 1, (struct range[]){ local(g_memory.in, SLOT) }, 1), doorbell(&b.rq);
	OK(fi_close(&b.node.ep->fid));
	EQ(fi_close(&tx->fid), -FI_EBUSY);
	b = gpu_of(node_open_with(g_rig, tx, rx, 0), &sends, &receives);
	batch(&a, &b, OP_SEND);
	OK(fi_close(&b.node.ep->fid));
	node_close(a.node);
}

static void ordinary_shared_queues(void)
{
	struct fid_cq *tx, *rx;

	start(FI_RX_CQ_DATA);
	tx = ordinary_cq(), rx = ordinary_cq();
	shared_queues(tx, rx, ring_of(tx), ring_of(rx));
	stop();
}

/* A memfd plays a GPU's memory. */
static uint8_t *dmabuf_open(int *fd)
{
	void *at;

	TRUE((*fd = memfd_create("gpu", 0)) >= 0 && !ftruncate(*fd, 2 * PAGE));
	TRUE((at = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0)) != MAP_FAILED);
	return at;
}

#define SIZED(entries) ((struct fi_cq_attr){ .size = (entries), .format = FI_CQ_FORMAT_DATA })
#define IN_HOST ((struct fi_efa_cq_init_attr){ 0 })
#define IN_DMABUF(...) ((struct fi_efa_cq_init_attr){ FI_EFA_CQ_INIT_FLAGS_EXT_MEM_DMABUF, { __VA_ARGS__ } })

static int try_cq(struct fi_cq_attr attr, struct fi_efa_cq_init_attr efa, struct fid_cq **cq)
{
	return g_ops->cq_open_ext(g_rig.domain, &attr, &efa, cq, CONTEXT(9));
}

/* As libfabric's efa_gda test does it. The library is not told where the GPU has the ring. */
static void queues_in_a_dmabuf(void)
{
	struct cq_ring rings[2];
	struct fid_cq *cqs[2];
	uint8_t *at;
	int fd;

	start(0);
	at = dmabuf_open(&fd);
	for (int i = 0; i < 2; i++) {
		OK(try_cq(SIZED(DEPTH), IN_DMABUF(NULL, PAGE, i * PAGE, fd), &cqs[i]));
		rings[i] = ring_of(cqs[i]);
		TRUE(!rings[i].attr.buffer && rings[i].attr.num_entries == DEPTH && cqs[i]->fid.context == CONTEXT(9));
		rings[i].attr.buffer = at + i * PAGE;
		EQ(fi_cq_read(cqs[i], g_memory.in, 1), -FI_ENOSYS);
	}
	shared_queues(cqs[0], cqs[1], rings[0], rings[1]);
	stop();
}

static struct fi_cq_data_entry read_one(struct fid_cq *cq)
{
	struct fi_cq_data_entry entry;
	ssize_t rc;

	while ((rc = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
		sched_yield();
	EQ(rc, 1);
	return entry;
}

/* The peer uses libfabric's calls, on `cq`. Their immediate data is big-endian in a descriptor. */
static void ordinary_peer(struct fid_cq *cq)
{
	struct node node = node_bind(g_rig, ordinary_cq()), peer = node_open_with(g_rig, cq, cq, 0);
	struct cq_ring ring = ring_of(node.tx);
	struct fi_cq_data_entry entry;
	struct gpu gpu;

	node_enable(g_rig, &node);
	gpu = gpu_of(node, &ring, &ring);
	new_bytes();
	post_recv(&gpu, 5, (struct range[]){ local(g_memory.in[0], SLOT) }, 1), doorbell(&gpu.rq);
	OK(fi_senddata(peer.ep, g_memory.out[0], 100, g_window.desc, 0x01020304, node.addr, &g_context));
	complete(&gpu, 0, &gpu, 1);
	TRUE(gpu.received->id == 5 && gpu.received->len == 100 && htobe32(gpu.received->imm) == 0x01020304);
	TRUE(read_one(cq).op_context == &g_context);
	arrived(0, 0, 100);

	OK(fi_recv(peer.ep, g_memory.in[1], SLOT, g_window.desc, FI_ADDR_UNSPEC, &g_context));
	post(&gpu, target_of(node, peer), 6, (struct send_wqe){ .count = 1, .ranges = { local(g_memory.out[1], 200) } });
	doorbell(&gpu.sq);
	complete(&gpu, 1, &gpu, 0);
	entry = read_one(cq);
	TRUE(gpu.sent->id == 6 && !gpu.sent->status && entry.op_context == &g_context && entry.len == 200);
	arrived(1, 1, 200);
	node_close(node), node_close(peer);
}

static void ordinary_peers(void)
{
	struct fid_cq *cq;
	uint8_t *at;
	int fd;

	start(0);
	ordinary_peer(ordinary_cq());
	/* Asking for a ring does not stop fi_cq_read. */
	ring_of(cq = ordinary_cq());
	ordinary_peer(cq);
	if (has("dmabuf")) {
		at = dmabuf_open(&fd);
		OK(try_cq(SIZED(DEPTH), IN_DMABUF(at, PAGE, 0, fd), &cq));
		TRUE(ring_of(cq).attr.buffer == at);
		ordinary_peer(cq);
	}
	stop();
}

/* Only a read of the queue itself takes CQEs from a ring that the program has. */
static void exported_ring_is_left_alone(void)
{
	struct fid_cntr *sent;
	struct cq_ring ring;
	struct node node;
	struct gpu gpu;

	start(0);
	node = node_bind(g_rig, ordinary_cq()), sent = cntr_open(g_rig, FI_WAIT_UNSPEC);
	OK(fi_ep_bind(node.ep, &sent->fid, FI_WRITE));
	node_enable(g_rig, &node);
	ring = ring_of(node.tx), gpu = gpu_of(node, &ring, &ring);
	OK(fi_write(node.ep, g_memory.out, 8, g_window.desc, node.addr, g_window.addr + SLOT, g_window.key, &g_context));
	complete(&gpu, 1, &gpu, 0);
	EQ(fi_cntr_wait(sent, 1, 5), -FI_ETIMEDOUT);
	TRUE(read_one(node.tx).op_context == &g_context);
	EQ(fi_cntr_read(sent), 1);
	node_close(node);
	OK(fi_close(&sent->fid));
	stop();
}

/* The next endpoint gets the queue pair's number, and its request ids are among the GPU's. */
static void cqes_of_a_gpu_complete_no_later_receive(void)
{
	struct cq_ring ring;
	struct node node;
	struct gpu gpu;

	start(0);
	node = node_bind(g_rig, ordinary_cq()), node_enable(g_rig, &node);
	ring = ring_of(node.tx), gpu = gpu_of(node, &ring, &ring);
	for (int id = 0; id < 16; id++) {
		post_recv(&gpu, id, (struct range[]){ local(g_memory.in, SLOT) }, 1), doorbell(&gpu.rq);
		post(&gpu, gpu.self, id, (struct send_wqe){ .count = 1, .ranges = { local(g_memory.out, 8) } });
		doorbell(&gpu.sq);
		complete(&gpu, 1, &gpu, 1);
	}
	OK(fi_close(&node.ep->fid));
	node = node_open_with(g_rig, node.tx, node.tx, 0);
	EQ(target_of(node, node).qpn, gpu.self.qpn);
	OK(fi_recv(node.ep, g_memory.in, SLOT, g_window.desc, FI_ADDR_UNSPEC, &g_context));
	TRUE(is_empty(node.rx));
	node_close(node);
	stop();
}

#define CNTR_IN(...) ((struct fi_efa_comp_cntr_init_attr){ __VA_ARGS__ })
enum { COMPLETIONS = FI_EFA_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM, ERRORS = FI_EFA_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM };

static int try_cntr(enum fi_wait_obj wait_obj, struct fi_efa_comp_cntr_init_attr efa, struct fid_cntr **cntr)
{
	return g_ops->cntr_open_ext(g_rig.domain, &(struct fi_cntr_attr){ .wait_obj = wait_obj }, cntr, NULL, &efa);
}

static struct fi_efa_memory_location in_dmabuf(void *at, int fd, uint64_t offset)
{
	return (struct fi_efa_memory_location){ .ptr = at, .dmabuf = { offset, fd, 0 }, .type = FI_EFA_MEMORY_LOCATION_DMABUF };
}

#define BECOMES(count, value) do {                                 \
	while (__atomic_load_n(&(count), __ATOMIC_ACQUIRE) < (value)) \
		sched_yield();                                      \
	EQ(count, value);                                           \
} while (0)

static void counters(void)
{
	static uint64_t writes[2] = { 7, 7 };
	struct fid_cntr *messages, *written, *remote_writes, *reads;
	struct cq_ring rings[2];
	struct node nodes[2];
	struct gpu a, b;
	uint64_t *on_gpu;
	int fd;

	start(0);
	on_gpu = (uint64_t *)dmabuf_open(&fd);
	OK(try_cntr(FI_WAIT_UNSPEC, CNTR_IN(0), &messages));
	OK(try_cntr(FI_WAIT_NONE, CNTR_IN(.flags = COMPLETIONS | ERRORS, .comp_cntr_ext_mem.ptr = (void *)&writes[0],
					  .err_cntr_ext_mem.ptr = (void *)&writes[1]), &written));
	OK(try_cntr(FI_WAIT_UNSPEC, CNTR_IN(.flags = COMPLETIONS, .comp_cntr_ext_mem = in_dmabuf(NULL, fd, 8)), &remote_writes));
	OK(try_cntr(FI_WAIT_UNSPEC, CNTR_IN(.flags = COMPLETIONS, .comp_cntr_ext_mem = in_dmabuf(&on_gpu[2], fd, 16)), &reads));
	for (int i = 0; i < 2; i++)
		nodes[i] = node_bind(g_rig, ordinary_cq());
	OK(fi_ep_bind(nodes[0].ep, &messages->fid, FI_SEND) | fi_ep_bind(nodes[1].ep, &messages->fid, FI_RECV));
	OK(fi_ep_bind(nodes[0].ep, &written->fid, FI_WRITE) | fi_ep_bind(nodes[1].ep, &remote_writes->fid, FI_REMOTE_WRITE));
	OK(fi_ep_bind(nodes[0].ep, &reads->fid, FI_READ) | fi_ep_bind(nodes[1].ep, &reads->fid, FI_REMOTE_READ));
	EQ(fi_ep_bind(nodes[0].ep, &reads->fid, FI_WRITE), -FI_EINVAL);
	for (int i = 0; i < 2; i++)
		node_enable(g_rig, &nodes[i]), rings[i] = ring_of(nodes[i].tx);
	a = gpu_of(nodes[0], &rings[0], &rings[0]), b = gpu_of(nodes[1], &rings[1], &rings[1]);
	for (int op = OP_SEND; op <= OP_WRITE; op++)
		for (int i = 0; i <= op; i++)
			batch(&a, &b, op);
	OK(fi_cntr_wait(messages, 2 * BATCH, -1) | fi_cntr_wait(reads, 4 * BATCH, -1));
	BECOMES(writes[0], 3 * BATCH);
	BECOMES(on_gpu[1], 3 * BATCH);
	TRUE(fi_cntr_read(messages) == 2 * BATCH && on_gpu[2] == 4 * BATCH && fi_cntr_read(written) == 3 * BATCH);

	post(&a, b.self, 1, (struct send_wqe){ .op = OP_WRITE, .count = 1, .ranges = { remote(NULL, 8), local(&g_memory, 8) } });
	doorbell(&a.sq);
	complete(&a, 1, &b, 0);
	EQ(a.sent->status, BAD_REMOTE_KEY);
	BECOMES(writes[1], 1);
	TRUE(fi_cntr_readerr(written) == 1 && !fi_cntr_readerr(messages));

	OK(fi_cntr_set(remote_writes, 100) | fi_cntr_add(remote_writes, 11));
	OK(fi_cntr_seterr(written, 20) | fi_cntr_adderr(written, 2));
	TRUE(on_gpu[1] == 111 && writes[1] == 22 && writes[0] == 3 * BATCH);
	EQ(fi_cntr_wait(messages, 2 * BATCH + 1, 3), -FI_ETIMEDOUT);
	EQ(fi_cntr_wait(written, 0, 0), -FI_EINVAL);
	EQ(fi_cntr_wait(remote_writes, 0, 0), -FI_EOPNOTSUPP);
	EQ(fi_cntr_read(remote_writes), 0);
	EQ(fi_close(&written->fid), -FI_EBUSY);
	node_close(nodes[0]), node_close(nodes[1]);
	OK(fi_close(&messages->fid) | fi_close(&written->fid) | fi_close(&remote_writes->fid) | fi_close(&reads->fid));
	stop();
}

/* A counter follows libfabric's calls too, with no poll, so none may leave work for a poll. */
static void counted_calls(void)
{
	struct iovec halves[] = { { g_memory.in[0], 8 }, { g_memory.in[1], 8 } };
	struct fid_cntr *cntr;
	struct node node;

	start(0);
	OK(try_cntr(FI_WAIT_UNSPEC, CNTR_IN(0), &cntr));
	node = node_bind(g_rig, ordinary_cq());
	OK(fi_ep_bind(node.ep, &cntr->fid, FI_RECV | FI_READ));
	node_enable(g_rig, &node);
	new_bytes();
	EQ(fi_recv(node.ep, g_memory.in, SLOT, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	EQ(fi_readv(node.ep, halves, NULL, 2, node.addr, g_window.addr, g_window.key, NULL), -FI_EOPNOTSUPP);
	OK(fi_recv(node.ep, g_memory.in, SLOT, g_window.desc, FI_ADDR_UNSPEC, NULL));
	OK(fi_inject(node.ep, g_memory.out, 100, node.addr));
	OK(fi_cntr_wait(cntr, 1, -1));
	arrived(0, 0, 100);
	node_close(node);
	OK(fi_close(&cntr->fid));
	stop();
}

/* max_cntr_value and max_err_cntr_value, which are newer than the headers that this is built with. */
#define CNTR_LIMITS(info) ((uint64_t *)((char *)(info)->domain_attr + 208))

static void cntr_limits(void)
{
	__typeof__(fi_getinfo) *getinfo = dlsym(RTLD_DEFAULT, "fi_getinfo");
	__typeof__(fi_dupinfo) *dupinfo = dlsym(RTLD_DEFAULT, "fi_dupinfo");
	struct fi_info *hints = dupinfo(NULL), *info;

	hints->mode = FI_CONTEXT2, hints->domain_attr->mr_mode = FI_MR_LOCAL | TARGET_MR_MODE;
	hints->fabric_attr->name = strdup("efa-direct");
	for (int i = 0; i < 2; i++) {
		OK(getinfo(FI_VERSION(2, 5), NULL, NULL, 0, hints, &info));
		EQ(CNTR_LIMITS(info)[0], has("cntrs") && !i ? CNTR_MAX : UINT64_MAX);
		EQ(CNTR_LIMITS(info)[1], CNTR_LIMITS(info)[0]);
		CNTR_LIMITS(hints)[0] = CNTR_MAX + 1ULL;
	}
}

static void bad_arguments(void)
{
	struct fi_cq_attr attr = SIZED(8);
	struct fi_efa_cq_attr ring;
	struct fi_efa_wq_attr wq;
	struct fid_cntr *cntr = NULL;
	struct fid_cq *cq = NULL;
	struct node node, idle, rdm;
	struct target to;
	struct rig other;

	start(0);
	other = rig_open(FI_THREAD_SAFE), rdm = node_open(other);
	node = node_open(g_rig), idle = node_bind(g_rig, NULL);
	EQ(g_ops->get_mr_lkey(NULL), FI_KEY_NOTAVAIL);
	EQ(g_ops->query_addr(node.ep, node.addr + 1, &to.ahn, &to.qpn, &to.qkey), -FI_EINVAL);
	EQ(g_ops->query_addr(node.ep, node.addr, NULL, &to.qpn, &to.qkey), -FI_EINVAL);
	EQ(g_ops->query_addr(NULL, node.addr, &to.ahn, &to.qpn, &to.qkey), -FI_EINVAL);
	EQ(g_ops->query_addr(rdm.ep, rdm.addr, &to.ahn, &to.qpn, &to.qkey), -FI_EINVAL);
	EQ(g_ops->query_addr(idle.ep, node.addr, &to.ahn, &to.qpn, &to.qkey), -FI_EOPBADSTATE);
	EQ(g_ops->query_qp_wqs(idle.ep, &wq, &wq), -FI_EOPBADSTATE);
	EQ(g_ops->query_qp_wqs(rdm.ep, &wq, &wq), -FI_EINVAL);
	EQ(g_ops->query_qp_wqs(node.ep, &wq, NULL), has("rings") ? -FI_EINVAL : -FI_EOPNOTSUPP);
	EQ(g_ops->query_cq(node.tx, &ring), has("rings") ? 0 : -FI_EOPNOTSUPP);
	EQ(g_ops->query_cq(node.tx, NULL), -FI_EINVAL);
	EQ(g_ops->query_cq(NULL, &ring), -FI_EINVAL);
	EQ(g_ops->query_cq(rdm.tx, &ring), -FI_EOPNOTSUPP);

	EQ(g_ops->cq_open_ext(NULL, &attr, &IN_HOST, &cq, NULL), -FI_EINVAL);
	EQ(g_ops->cq_open_ext(other.domain, &attr, &IN_HOST, &cq, NULL), -FI_EOPNOTSUPP);
	EQ(g_ops->cq_open_ext(g_rig.domain, NULL, &IN_HOST, &cq, NULL), -FI_EINVAL);
	EQ(g_ops->cq_open_ext(g_rig.domain, &attr, NULL, &cq, NULL), -FI_EINVAL);
	EQ(try_cq(attr, IN_HOST, NULL), -FI_EINVAL);
	EQ(try_cq(attr, (struct fi_efa_cq_init_attr){ .flags = 2 }, &cq), -FI_EBADFLAGS);
	EQ(try_cq(attr, IN_DMABUF(.length = 0), &cq), has("dmabuf") ? -FI_EINVAL : -FI_EOPNOTSUPP);
	EQ(try_cq(attr, IN_DMABUF(.length = PAGE, .fd = -1), &cq), -FI_EINVAL);
	EQ(try_cq(SIZED((1ULL << 32) + 8), IN_HOST, &cq), -FI_EINVAL);
	EQ(try_cq((struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, IN_HOST, &cq), -FI_ENOSYS);

	EQ(g_ops->cntr_open_ext(g_rig.domain, NULL, &cntr, NULL, NULL), -FI_EINVAL);
	EQ(g_ops->cntr_open_ext(other.domain, NULL, &cntr, NULL, &CNTR_IN(0)), -FI_EOPNOTSUPP);
	EQ(try_cntr(FI_WAIT_FD, CNTR_IN(0), &cntr), -FI_EOPNOTSUPP);
	EQ(try_cntr(FI_WAIT_NONE, CNTR_IN(.comp_mask = 1), &cntr), -FI_EINVAL);
	EQ(try_cntr(FI_WAIT_NONE, CNTR_IN(.flags = 4), &cntr), -FI_EINVAL);
	EQ(try_cntr(FI_WAIT_NONE, CNTR_IN(.flags = ERRORS, .err_cntr_ext_mem.type = 2), &cntr), -FI_EINVAL);
	for (uintptr_t at = 0; at < 2; at++)
		EQ(try_cntr(FI_WAIT_NONE, CNTR_IN(.flags = ERRORS, .err_cntr_ext_mem.ptr = (void *)at), &cntr),
		   has("cntrs") ? -FI_EINVAL : -FI_EOPNOTSUPP);
	TRUE(!cq && !cntr);
	node_close(node), node_close(idle), node_close(rdm);
	rig_close(other), stop();
}

/* With spare receives for peers' writes, the receive queue is not the program's to drive. */
static void spare_receives(void)
{
	struct fi_efa_wq_attr wq;
	struct node node;

	setenv("FI_EFA_USE_UNSOLICITED_WRITE_RECV", "0", 1);
	start(0);
	node = node_open(g_rig);
	EQ(g_ops->query_qp_wqs(node.ep, &wq, &wq), -FI_EOPNOTSUPP);
	ring_of(node.tx);
	EQ(fi_enable(node_bind(g_rig, node.tx).ep), -FI_EOPNOTSUPP);
}

static void counters_turned_off(void)
{
	struct fid_cntr *cntr;

	setenv("FI_EFA_USE_HW_CNTR", "0", 1);
	start(0);
	EQ(try_cntr(FI_WAIT_NONE, CNTR_IN(0), &cntr), -FI_EOPNOTSUPP);
}

static void reasons_are_logged(void)
{
	const char *log;

	setenv("FI_LOG_LEVEL", "warn", 1);
	log = transcript(bad_arguments);
	EQ(occurrences(log, "does not expose its rings"), has("rings") ? 0 : 2);
	EQ(occurrences(log, "need rdma-core 65"), has("rings") ? 0 : 2);
	EQ(occurrences(log, "has no hardware counters"), has("rings") && !has("cntrs") ? 2 : 0);
	EQ(occurrences(transcript(counters_turned_off), "FI_EFA_USE_HW_CNTR has turned"), 1);
	if (has("rings"))
		EQ(occurrences(transcript(spare_receives), "keeps receives of its own"), 2);
	unsetenv("FI_LOG_LEVEL");
}

static void host_queues(void)
{
	struct fid_cq *tx, *rx;

	start(0);
	OK(try_cq(SIZED(DEPTH), IN_HOST, &tx) | try_cq(SIZED(DEPTH), IN_HOST, &rx));
	shared_queues(tx, rx, ring_of(tx), ring_of(rx));
	stop();
}

int main(int argc, char **argv)
{
	(void)argc, g_features = argv + 1;
	if (!is_stock()) {
		/* Our queues also hold what these ask for, and the test goes round them. */
		setenv("FI_EFA_CQ_SIZE", "64", 1), setenv("FI_EFA_RX_SIZE", "64", 1), setenv("FI_EFA_TX_QUEUE_SIZE", "64", 1);
		reasons_are_logged();
		if (fi_version() >= FI_VERSION(2, 5))
			cntr_limits();
	}
	if (!has("rings"))
		return 0;
	one_queue_each(0, 0), one_queue_each(FI_RX_CQ_DATA, 0);
	if (has("wide"))
		one_queue_each(0, 64);
	ordinary_shared_queues();
	ordinary_peers();
	if (has("dmabuf"))
		queues_in_a_dmabuf();
	if (has("cntrs"))
		counters(), counted_calls();
	if (!is_stock())
		host_queues(), exported_ring_is_left_alone();
	/* libefa cannot parse a GPU's request ids. */
	if (!is_stock() && !getenv("FI_EFA_USE_DATA_PATH_DIRECT"))
		cqes_of_a_gpu_complete_no_later_receive();
	return 0;
}
