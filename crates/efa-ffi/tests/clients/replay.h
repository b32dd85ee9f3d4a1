/*
 * What the replays share. A replay makes the calls of a client that needs a GPU, with its hints,
 * options and access bits, on the stand-in for CUDA. Two ranks do the same to each other.
 *
 *   PROGRAM replay [two-hosts]
 *
 * conda's C provider is built without CUDA, so there host memory takes the place of the GPU's.
 */

#pragma once

#include "../defaults/job.h"
#include "../hmem/driver.h"

#include <dlfcn.h>

#ifndef FI_MR_DMABUF
#define FI_MR_DMABUF (1ULL << 40)
#endif

#define RMA_ACCESS (FI_READ | FI_WRITE | REMOTE)
#define GPU_MR_MODE (FI_MR_LOCAL | FI_MR_HMEM | TARGET_MR_MODE)
#define BOTH_COMMS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define EACH(index, count) for (size_t index = 0; index < (size_t)(count); index++)

enum { KIB = 1024, MIB = KIB * KIB, PAGE = 4 * KIB, MAX_LEN = 2 * MIB, SEEDS = 4093 };

/* `view` is the same bytes as `at`, for the test's own use. */
struct memory { char *at, *view; size_t len; int fd; bool is_gpu; };
/* Registered memory, and where the peer has its counterpart. */
struct region { struct fid_mr *mr; void *desc; uint64_t key, peer_addr, peer_key; };
struct rail { struct fid_ep *ep; struct fid_av *av; struct fid_cq *cq; fi_addr_t peer, self; };
/* An operation, whose address is its context, or a peer's write with data. */
struct op {
	struct fi_context2 context;
	/* How many more operations have this context. */
	int shares;
	bool has_ended;
	struct fi_cq_data_entry entry;
	fi_addr_t from;
};

static struct standin *g_cuda;
static char g_noise[MAX_LEN + SEEDS];
static struct { struct fid_cq *cq; size_t entry_size; } g_cqs[16];
static struct op g_writes[1024];
static size_t g_cq_count, g_write_count;

/* Gives `mine` to the peer, and returns the peer's in `theirs`. Neither polls. */
static inline void swap(const void *mine, void *theirs, size_t len)
{
	TRUE(len <= sizeof(g_job->names[0]));
	memcpy(g_job->names[g_rank], mine, len);
	barrier(nap);
	memcpy(theirs, g_job->names[!g_rank], len);
	barrier(nap);
}

static inline struct memory host_alloc(size_t len)
{
	char *at = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	TRUE(at != MAP_FAILED);
	return (struct memory){ .at = at, .view = at, .len = len };
}

static inline struct memory gpu_alloc(size_t len)
{
	struct memory memory = { .len = len, .is_gpu = true };

	if (is_stock())
		return host_alloc(len);
	memory.at = g_cuda->alloc(len, 0, &memory.view, &memory.fd);
	return memory;
}

static inline const char *noise(int rank, size_t seed)
{
	return g_noise + (2 * seed + rank) % SEEDS;
}

static inline void fill(struct memory memory, size_t offset, size_t len, size_t seed)
{
	memcpy(memory.view + offset, noise(g_rank, seed), len);
}

/* Whether the peer's `fill` is here and ends where it should. Clears it for the next. */
static inline bool take(struct memory memory, size_t offset, size_t len, size_t seed)
{
	char *at = memory.view + offset;
	bool is_right = !memcmp(at, noise(!g_rank, seed), len) && !at[len];

	memset(at, 0, len);
	return is_right;
}

static inline struct fi_info *hints_of(uint64_t caps, uint64_t mode, int mr_mode, enum fi_threading threading)
{
	struct fi_info *hints = fi_allocinfo();

	hints->caps = is_stock() ? caps & ~FI_HMEM : caps;
	hints->mode = mode;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode = mr_mode;
	hints->domain_attr->threading = threading;
	return hints;
}

/* The offers for `hints`, which are freed. The first must be of the fabric named `fabric`. */
static inline struct fi_info *offers_for(uint32_t api, struct fi_info *hints, const char *fabric)
{
	struct fi_info *info;

	OK(fi_getinfo(api, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	OK(strcmp(info->fabric_attr->prov_name, "efa"));
	OK(strcmp(info->fabric_attr->name, fabric));
	return info;
}

static inline struct rig domain_open(struct fi_info *info)
{
	struct rig rig = { .info = info };

	OK(fi_fabric(info->fabric_attr, &rig.fabric, NULL));
	EQ(fi_fabric_efa_query(rig.fabric, FI_EFA_FEATURE_EFA_RS), !is_stock());
	OK(fi_domain(rig.fabric, info, &rig.domain, NULL));
	return rig;
}

static inline void domain_close(struct rig rig)
{
	OK(fi_close(&rig.domain->fid));
	OK(fi_close(&rig.fabric->fid));
}

/* `progress` polls it from now on. */
static inline struct fid_cq *polled_cq_open(struct rig rig, enum fi_cq_format format, size_t size)
{
	struct fi_cq_attr attr = { .format = format, .size = size, .wait_obj = FI_WAIT_NONE };

	TRUE(g_cq_count < COUNT(g_cqs));
	OK(fi_cq_open(rig.domain, &attr, &g_cqs[g_cq_count].cq, NULL));
	g_cqs[g_cq_count].entry_size =
		format == FI_CQ_FORMAT_TAGGED ? sizeof(struct fi_cq_tagged_entry) : sizeof(struct fi_cq_data_entry);
	return g_cqs[g_cq_count++].cq;
}

static inline int set_flag(struct fid_ep *ep, int name, bool value)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, name, &value, sizeof(value));
}

static inline void forbid_cuda_calls(struct fid_ep *ep)
{
	if (!is_stock())
		OK(set_flag(ep, FI_OPT_CUDA_API_PERMITTED, false));
}

/* Opens the endpoint of a rail that has its address vector and queue, and binds them. */
static inline void rail_bind(struct rail *rail, struct rig rig)
{
	OK(fi_endpoint(rig.domain, rig.info, &rail->ep, NULL));
	OK(fi_ep_bind(rail->ep, &rail->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_ep_bind(rail->ep, &rail->av->fid, 0));
}

/* Inserts the peer's endpoint, and then our own. */
static inline void rail_join(struct rail *rail)
{
	char mine[64] = "", theirs[64];
	size_t len = sizeof(mine);

	OK(fi_getname(&rail->ep->fid, mine, &len));
	swap(mine, theirs, sizeof(mine));
	EQ(fi_av_insert(rail->av, theirs, 1, &rail->peer, 0, NULL), 1);
	EQ(fi_av_insert(rail->av, mine, 1, &rail->self, 0, NULL), 1);
	barrier(nap);
}

static inline void rail_close(struct rail rail)
{
	OK(fi_close(&rail.ep->fid));
	OK(fi_close(&rail.av->fid));
	if (rail.cq)
		OK(fi_close(&rail.cq->fid));
}

static inline struct region region_of(struct fid_mr *mr, struct memory memory)
{
	uint64_t mine[] = { (uintptr_t)memory.at, fi_mr_key(mr) }, theirs[2];

	TRUE(fi_mr_key(mr) != FI_KEY_NOTAVAIL);
	swap(mine, theirs, sizeof(mine));
	return (struct region){ mr, fi_mr_desc(mr), fi_mr_key(mr), theirs[0], theirs[1] };
}

/* By `fi_mr_reg`, which cannot say what kind of memory it is. Both ranks call it. */
static inline struct region region_open_plain(struct rig rig, struct memory memory, uint64_t access)
{
	return region_of(window_open(rig, memory.at, memory.len, access).mr, memory);
}

enum registration { BY_ADDRESS, BY_DMABUF };

/* By `fi_mr_regattr`. Without a dmabuf to give, clients give the address. Both ranks call it. */
static inline struct region region_open(struct rig rig, struct memory memory, uint64_t access, enum registration how)
{
	/* The headers may be older than dmabufs, and than the end of the attributes. */
	struct { int fd; uint64_t offset; size_t len; void *base_addr; } dmabuf = { memory.fd, 0, memory.len, memory.at };
	struct { struct fi_mr_attr attr; uint64_t newer[8]; } all = { 0 };
	bool is_dmabuf = how == BY_DMABUF && memory.is_gpu && g_cuda->exports_dmabuf;
	struct iovec iov = { memory.at, memory.len };
	struct fid_mr *mr;

	all.attr.mr_iov = is_dmabuf ? (void *)&dmabuf : &iov;
	all.attr.iov_count = 1, all.attr.access = access;
	all.attr.iface = memory.is_gpu ? FI_HMEM_CUDA : FI_HMEM_SYSTEM;
	OK(fi_mr_regattr(rig.domain, &all.attr, is_dmabuf ? FI_MR_DMABUF : 0, &mr));
	return region_of(mr, memory);
}

static inline void region_close(struct region region)
{
	OK(fi_close(&region.mr->fid));
}

static inline void op_end(const struct fi_cq_data_entry *entry, fi_addr_t from)
{
	struct op ended = { .has_ended = true, .entry = *entry, .from = from }, *op = entry->op_context;

	if (entry->flags & FI_REMOTE_WRITE) {
		TRUE(g_write_count < COUNT(g_writes));
		g_writes[g_write_count++] = ended;
	} else {
		TRUE(op && !op->has_ended);
		if (!op->shares--)
			*op = ended;
	}
	g_job->completions++;
}

static inline void progress(void)
{
	struct fi_cq_tagged_entry entries[16];
	struct fi_cq_err_entry error = { 0 };
	fi_addr_t from[COUNT(entries)];
	bool is_idle = true;

	EACH(i, g_cq_count) {
		ssize_t count = fi_cq_readfrom(g_cqs[i].cq, entries, COUNT(entries), from);

		if (count == -FI_EAGAIN)
			continue;
		if (count == -FI_EAVAIL && fi_cq_readerr(g_cqs[i].cq, &error, 0) == 1)
			fprintf(stderr, "%s\n", fi_cq_strerror(g_cqs[i].cq, error.prov_errno, error.err_data, NULL, 0));
		TRUE(count > 0);
		EACH(j, count)
			op_end((void *)((char *)entries + j * g_cqs[i].entry_size), from[j]);
		is_idle = false;
	}
	if (is_idle)
		nap();
}

/* Posts, and polls for as long as the post is refused. */
#define START(call) do {                              \
	ssize_t rc_;                                   \
	WAIT((rc_ = (call)) != -FI_EAGAIN, progress);  \
	equal(rc_, 0, #call, __FILE__, __LINE__);      \
} while (0)

/* Clients tell completions apart by these flags, so the kind must be exactly `kind`. */
#define ENDS(op, kind) do {                                                     \
	WAIT((op)->has_ended, progress);                                         \
	EQ((op)->entry.flags & (FI_SEND | FI_RECV | FI_READ | FI_WRITE), kind);  \
	(op)->has_ended = false;                                                 \
} while (0)

static inline struct op *write_with(uint64_t data)
{
	EACH(i, g_write_count)
		if (g_writes[i].entry.data == data)
			return &g_writes[i];
	return NULL;
}

/* Waits for the peer's write with `data`. */
static inline struct op written(uint64_t data)
{
	struct op *found, write;

	WAIT((found = write_with(data)), progress);
	write = *found, *found = g_writes[--g_write_count];
	TRUE(write.entry.flags & FI_REMOTE_CQ_DATA);
	return write;
}

/* Any of `count` receives may get the next message. Returns the index of one that has. */
static inline size_t received(struct op *ops, size_t count)
{
	struct deadline deadline = { 0 };

	for (;; progress()) {
		EACH(i, count) {
			if (ops[i].has_ended) {
				ENDS(&ops[i], FI_RECV);
				return i;
			}
		}
		deadline_check(&deadline, "a message", __FILE__, __LINE__);
	}
}

static inline void recvmsg_start(struct fid_ep *ep, void *at, size_t len, void *desc, struct op *op, uint64_t flags)
{
	struct fi_msg msg = { &(struct iovec){ at, len }, &desc, 1, FI_ADDR_UNSPEC, op, 0 };

	START(fi_recvmsg(ep, &msg, flags));
}

static inline void writemsg_start(struct rail rail, struct iovec from, void *desc, struct region to, size_t offset,
				  uint64_t data, struct op *op, uint64_t flags)
{
	struct fi_rma_iov range = { to.peer_addr + offset, from.iov_len, to.peer_key };
	struct fi_msg_rma msg = { &from, &desc, 1, rail.peer, &range, 1, op, data };

	START(fi_writemsg(rail.ep, &msg, flags));
}

/* Runs `traffic`, during which the provider must not call CUDA, and waits for the peer's end. */
#define WITHOUT_CUDA_CALLS(traffic) do {  \
	long calls_ = g_cuda->calls;       \
	traffic;                           \
	barrier(progress);                 \
	EQ(g_cuda->calls, calls_);         \
	EQ(g_write_count, 0);              \
	barrier(nap);                      \
} while (0)

static inline int replay_run(int argc, char **argv, void (*replay)(void))
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	uint32_t state = 1;

	TRUE(library && (g_cuda = dlsym(library, "g_standin")));
	EACH(i, sizeof(g_noise))
		g_noise[i] = (state = state * 1664525 + 1013904223) >> 24 | 1;
	OK(setenv("FI_PROVIDER", "efa", true));
	return job_run(argc, argv, &(struct scenario){ "replay", 2, replay }, 1);
}
