/* What the tests share: checks, and endpoints that are ready to use. */

#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_efa.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext.h>
#include <rdma/fi_tagged.h>

#include "upstream.h"

#if FI_MAJOR_VERSION < 2
enum {
	FI_OPT_CUDA_API_PERMITTED = 10, FI_OPT_SHARED_MEMORY_PERMITTED, FI_OPT_MAX_MSG_SIZE,
	FI_OPT_INJECT_MSG_SIZE = 16, FI_OPT_INJECT_RMA_SIZE = 18, FI_OPT_INJECT_ATOMIC_SIZE,
	FI_OPT_EFA_EMULATED_READ = FI_OPT_EFA_RNR_RETRY + 1, FI_OPT_EFA_EMULATED_WRITE,
	FI_OPT_EFA_EMULATED_ATOMICS, FI_OPT_EFA_USE_DEVICE_RDMA,
	FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES, FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES,
	FI_OPT_EFA_HOMOGENEOUS_PEERS, FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV,
};
#endif

#define API FI_VERSION(1, 17)
#define DEADLINE_S deadline_s(100)
#define ADDR_LEN 32
#define TARGET_MR_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define CONTEXT(number) ((void *)(uintptr_t)(number))

#define EQ(got, want) equal((long long)(got), (long long)(want), #got, __FILE__, __LINE__)
#define OK(call) EQ(call, 0)
#define TRUE(claim) EQ(!!(claim), 1)

/* A part that needs no other. `cargo xtask fabtest control` reads these, and runs each alone. */
#define PART(call) do { if (is_chosen(#call)) call; } while (0)

static inline bool is_chosen(const char *call)
{
	const char *part = getenv("EFA_TEST_PART");

	return !part || !*part || (!strncmp(call, part, strlen(part)) && call[strlen(part)] == '(');
}

/* The control shortens it where it expects a hang. */
static inline int deadline_s(int usual)
{
	const char *seconds = getenv("EFA_TEST_DEADLINE");

	return seconds ? atoi(seconds) : usual;
}

/* The control goes on after a check that fails, so that one difference hides no other. */
static inline void equal(long long got, long long want, const char *what, const char *file, int line)
{
	static int failures;

	if (got != want) {
		fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, got, want);
		if (!getenv("EFA_TEST_PART") || ++failures > 5000)
			exit(1);
	}
}

/* libfabric takes an empty path for none, and then `efa` is its own C provider. */
static inline bool is_stock(void)
{
	const char *path = getenv("FI_PROVIDER_PATH");

	return path && !*path;
}

/* The C provider does not survive this check, so there a child makes it, and the part goes on. */
#define CRASHES_STOCK(check) do {                                          \
	int status_;                                                        \
	pid_t child_;                                                       \
	if (!is_stock()) {                                                  \
		check;                                                      \
	} else if ((child_ = fork())) {                                     \
		EQ(waitpid(child_, &status_, 0), child_);                   \
		equal(status_, 0, "the child's status", __FILE__, __LINE__); \
	} else {                                                            \
		alarm(DEADLINE_S);                                          \
		check;                                                      \
		_exit(0);                                                   \
	}                                                                   \
} while (0)

/* One domain with one address vector. */
struct rig {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
};

/* An endpoint in that address vector. `tx` and `rx` may be one queue. */
struct node {
	struct fid_ep *ep;
	struct fid_cq *tx, *rx;
	fi_addr_t addr;
};

static inline struct fi_info *hints_for(uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();

	hints->caps = caps;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("efa");
	return hints;
}

/* Opens a rig that satisfies `hints`, and frees them. */
static inline struct rig rig_open_for(uint32_t api, struct fi_info *hints)
{
	struct fi_av_attr av_attr = { 0 };
	struct rig rig;

	alarm(DEADLINE_S);
	hints->domain_attr->mr_mode |= TARGET_MR_MODE;
	OK(fi_getinfo(api, NULL, NULL, 0, hints, &rig.info));
	fi_freeinfo(hints);
	OK(fi_fabric(rig.info->fabric_attr, &rig.fabric, NULL));
	EQ(fi_fabric_efa_query(rig.fabric, FI_EFA_FEATURE_EFA_RS), !is_stock());
	OK(fi_domain(rig.fabric, rig.info, &rig.domain, NULL));
	OK(fi_av_open(rig.domain, &av_attr, &rig.av, NULL));
	return rig;
}

static inline struct rig rig_open_at(uint32_t api, uint64_t caps, enum fi_threading threading)
{
	struct fi_info *hints = hints_for(caps);

	hints->domain_attr->threading = threading;
	return rig_open_for(api, hints);
}

static inline struct rig rig_of(const char *fabric, enum fi_ep_type type, enum fi_threading threading)
{
	struct fi_info *hints = hints_for(0);

	hints->mode = FI_CONTEXT2 | FI_MSG_PREFIX | FI_RX_CQ_DATA;
	hints->ep_attr->type = type;
	hints->fabric_attr->name = strdup(fabric);
	hints->domain_attr->threading = threading;
	hints->domain_attr->mr_mode = FI_MR_LOCAL;
	return rig_open_for(API, hints);
}

static inline bool is_adapter(struct rig rig)
{
	return !strcmp(rig.info->nic->device_attr->driver, "efa");
}

static inline struct rig rig_open(enum fi_threading threading)
{
	return rig_open_at(API, FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE, threading);
}

static inline void rig_close(struct rig rig)
{
	OK(fi_close(&rig.av->fid));
	OK(fi_close(&rig.domain->fid));
	OK(fi_close(&rig.fabric->fid));
	fi_freeinfo(rig.info);
}

static inline struct fid_cq *cq_open(struct rig rig, enum fi_cq_format format)
{
	struct fi_cq_attr attr = { .format = format, .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cq *cq;

	OK(fi_cq_open(rig.domain, &attr, &cq, NULL));
	return cq;
}

static inline struct fid_cntr *cntr_open(struct rig rig, enum fi_wait_obj wait_obj)
{
	struct fi_cntr_attr attr = { .wait_obj = wait_obj };
	struct fid_cntr *cntr;

	OK(fi_cntr_open(rig.domain, &attr, &cntr, NULL));
	return cntr;
}

/* Not yet enabled. `cq`, if there is one, serves both directions. */
static inline struct node node_bind(struct rig rig, struct fid_cq *cq)
{
	struct node node = { .tx = cq, .rx = cq };

	OK(fi_endpoint(rig.domain, rig.info, &node.ep, NULL));
	OK(fi_ep_bind(node.ep, &rig.av->fid, 0));
	if (cq)
		OK(fi_ep_bind(node.ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	return node;
}

static inline void node_enable(struct rig rig, struct node *node)
{
	char name[ADDR_LEN];
	size_t len = sizeof(name);

	OK(fi_enable(node->ep));
	OK(fi_getname(&node->ep->fid, name, &len));
	EQ(fi_av_insert(rig.av, name, 1, &node->addr, 0, NULL), 1);
}

static inline struct node node_open_with(struct rig rig, struct fid_cq *tx, struct fid_cq *rx,
					 uint64_t bind_flags)
{
	struct node node = node_bind(rig, NULL);

	if ((node.tx = tx))
		OK(fi_ep_bind(node.ep, &tx->fid, FI_TRANSMIT | bind_flags));
	if ((node.rx = rx))
		OK(fi_ep_bind(node.ep, &rx->fid, FI_RECV | bind_flags));
	node_enable(rig, &node);
	return node;
}

static inline struct node node_open(struct rig rig)
{
	struct fid_cq *cq = cq_open(rig, FI_CQ_FORMAT_TAGGED);

	return node_open_with(rig, cq, cq, 0);
}

static inline void node_close(struct node node)
{
	OK(fi_close(&node.ep->fid));
	if (node.tx)
		OK(fi_close(&node.tx->fid));
	if (node.rx && node.rx != node.tx)
		OK(fi_close(&node.rx->fid));
}

static inline void drive(struct fid_cq *cq)
{
	if (cq)
		fi_cq_read(cq, NULL, 0);
}

/* Posts, driving two queues for as long as the post is refused. */
#define POST(call, cq, other) do {             \
	ssize_t rc_;                            \
	while ((rc_ = (call)) == -FI_EAGAIN) {  \
		drive(cq);                      \
		drive(other);                   \
	}                                       \
	equal(rc_, 0, #call, __FILE__, __LINE__); \
} while (0)

/* The first answer of `cq` other than "nothing yet". `other` is driven meanwhile. */
static inline ssize_t await(struct fid_cq *cq, struct fid_cq *other, void *entry, fi_addr_t *from)
{
	ssize_t rc;

	while ((rc = fi_cq_sreadfrom(cq, entry, 1, from, NULL, 1)) == -FI_EAGAIN)
		drive(other);
	return rc;
}

static inline struct fi_cq_tagged_entry next(struct fid_cq *cq, struct fid_cq *other)
{
	struct fi_cq_tagged_entry entry = { 0 };

	EQ(await(cq, other, &entry, NULL), 1);
	return entry;
}

static inline struct fi_cq_err_entry next_error(struct fid_cq *cq, struct fid_cq *other)
{
	struct fi_cq_tagged_entry entry;
	struct fi_cq_err_entry error = { 0 };

	EQ(await(cq, other, &entry, NULL), -FI_EAVAIL);
	EQ(fi_cq_readerr(cq, &error, 0), 1);
	return error;
}

static inline bool is_empty(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	return fi_cq_read(cq, &entry, 1) == -FI_EAGAIN;
}
