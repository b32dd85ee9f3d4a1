/*
 * A libefa that says where its rings are, in front of the emulator's, which has none. The "rings" are
 * addresses inside the queues of libibverbs, so a test can find those and drive them by verbs.
 */

#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>

#include <infiniband/efadv.h>

#include "../c/transcript.h"

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define INSIDE(queue, offset) ((void *)((char *)(queue) + (offset)))

enum { CQ_BUFFER = 4, SQ_BUFFER = 8, SQ_DOORBELL = 12, RQ_BUFFER = 16, RQ_DOORBELL = 20 };

static enum { EMULATOR, WITHOUT_QUERIES, WITH_RINGS } g_libefa;
/* What the next calls are to answer. */
static int g_errno;
static uint64_t g_comp_mask;
/* What the provider has asked for. */
static struct efadv_cq_init_attr g_cq_init;
static struct efadv_qp_init_attr g_qp_init;
static int g_queues;

/* The provider looks libefa's functions up in what this returns. */
void *dlopen(const char *name, int flags)
{
	Dl_info emulator;

	if (!name || strcmp(name, "libefa.so.1") || g_libefa == EMULATOR)
		return REAL(dlopen)(name, flags);
	TRUE(dladdr(REAL(efadv_create_cq), &emulator));
	return REAL(dlopen)(g_libefa == WITH_RINGS ? NULL : emulator.dli_fname, flags);
}

int efadv_query_device(struct ibv_context *context, struct efadv_device_attr *attr, uint32_t len)
{
	int rc = REAL(efadv_query_device)(context, attr, len);

	attr->device_caps |= g_libefa == WITH_RINGS ? EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF : 0;
	return rc;
}

/* Records the dmabuf, and creates the queue without one. */
struct ibv_cq_ex *efadv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
				  struct efadv_cq_init_attr *efa, uint32_t len)
{
	if (g_errno)
		return errno = g_errno, NULL;
	TRUE(len <= sizeof(*efa));
	memcpy(memset(&g_cq_init, 0, sizeof(g_cq_init)), efa, len);
	g_queues++;
	return REAL(efadv_create_cq)(context, attr, efa, offsetof(struct efadv_cq_init_attr, flags));
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				  struct efadv_qp_init_attr *efa, uint32_t len)
{
	if (g_errno)
		return errno = g_errno, NULL;
	memcpy(&g_qp_init, efa, len);
	g_queues++;
	return REAL(efadv_create_qp_ex)(context, attr, efa, len);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	OK(REAL(ibv_destroy_cq)(cq));
	return g_queues--, 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	OK(REAL(ibv_destroy_qp)(qp));
	return g_queues--, 0;
}

int efadv_query_cq(struct ibv_cq *cq, struct efadv_cq_attr *attr, uint32_t len)
{
	struct efadv_cq_attr found = {
		.comp_mask = g_comp_mask, .buffer = INSIDE(cq, CQ_BUFFER), .entry_size = 32,
		.num_entries = cq->cqe,
	};

	TRUE(len >= offsetof(struct efadv_cq_attr, doorbell) && len <= sizeof(found));
	memcpy(attr, &found, len);
	return g_errno;
}

int efadv_query_qp_wqs(struct ibv_qp *qp, struct efadv_wq_attr *sq, struct efadv_wq_attr *rq, uint32_t len)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	EQ(len, sizeof(*sq));
	OK(REAL(ibv_query_qp)(qp, &attr, IBV_QP_CAP, &init));
	*sq = (struct efadv_wq_attr){
		.buffer = INSIDE(qp, SQ_BUFFER), .entry_size = 64, .num_entries = attr.cap.max_send_wr,
		.doorbell = INSIDE(qp, SQ_DOORBELL), .max_batch = 13, .caps = EFADV_WQ_CAPS_64_BIT_REQ_ID,
	};
	*rq = (struct efadv_wq_attr){
		.buffer = INSIDE(qp, RQ_BUFFER), .entry_size = 16, .num_entries = attr.cap.max_recv_wr,
		.doorbell = INSIDE(qp, RQ_DOORBELL), .max_batch = 17, .comp_mask = g_comp_mask,
	};
	return g_errno;
}
