/* What a GPU kernel does with an endpoint's rings. It knows the descriptors, and calls no library. */

#pragma once

#include <sched.h>

#include "../c/window.h"

enum { OP_SEND, OP_READ, OP_WRITE };
/* The bits of a send WQE's two control bytes. */
enum { HAS_IMM = 1 << 4, INLINE = 1 << 5, META = 1 << 7, FIRST_LAST_SIGNALED = 7 << 2 };
/* The bits of a CQE's flags. The lowest is the phase. */
enum { OF_SEND_QUEUE = 1 << 1, CQE_HAS_IMM = 1 << 3, UNSOLICITED = 1 << 7 };
enum { BATCH = 8, BAD_REMOTE_KEY = 7 };

struct range { uint32_t len, key; uint64_t addr; };

struct send_wqe {
	uint16_t id;
	uint8_t op, phase;
	uint16_t qpn, count;
	uint32_t imm;
	uint16_t ahn, hints;
	uint32_t qkey;
	uint16_t reserved[3], id_high[3];
	/* For RDMA, the remote range and then the local one. */
	union { struct range ranges[2]; uint8_t bytes[32]; };
	uint8_t wide[64];
};

struct recv_wqe { uint64_t addr; uint16_t id, len; uint32_t lkey: 30, is_first: 1, is_last: 1; };

struct cqe {
	uint16_t id;
	uint8_t status, flags;
	uint16_t qpn;
	union { uint16_t id_high[3]; struct { uint16_t len, ahn, src_qpn; }; };
	uint32_t imm;
	uint16_t len_high, rest[7];
};

_Static_assert(sizeof(struct send_wqe) == 128 && sizeof(struct recv_wqe) == 16 && sizeof(struct cqe) == 32, "");

struct ring { struct fi_efa_wq_attr attr; uint32_t produced; };
struct cq_ring { struct fi_efa_cq_attr attr; uint32_t consumed; };
struct target { uint16_t ahn, qpn; uint32_t qkey; };

struct gpu {
	struct node node;
	struct target self;
	struct ring sq, rq;
	struct cq_ring *tx, *rx;
	/* The CQEs that have been polled and not yet looked at. */
	struct cqe sent[BATCH], received[BATCH];
	int sends, receives;
};

static inline void doorbell(struct ring *ring)
{
	__atomic_store_n(ring->attr.doorbell, (uint16_t)ring->produced, __ATOMIC_SEQ_CST);
}

static inline void *next_entry(struct ring *ring)
{
	return ring->attr.buffer + ring->produced++ % ring->attr.num_entries * ring->attr.entry_size;
}

static inline void post(struct gpu *gpu, struct target to, uint64_t id, struct send_wqe wqe)
{
	wqe.op |= META, wqe.phase = FIRST_LAST_SIGNALED | (gpu->sq.produced / gpu->sq.attr.num_entries & 1);
	wqe.ahn = to.ahn, wqe.qpn = to.qpn, wqe.qkey = to.qkey, wqe.id = id;
	for (int i = 0; i < 3; i++)
		wqe.id_high[i] = id >> 16 * (i + 1);
	memcpy(next_entry(&gpu->sq), &wqe, gpu->sq.attr.entry_size);
}

static inline void post_recv(struct gpu *gpu, uint16_t id, struct range *ranges, int count)
{
	for (int i = 0; i < count; i++)
		*(struct recv_wqe *)next_entry(&gpu->rq) = (struct recv_wqe){
			ranges[i].addr, i ? 0 : id, ranges[i].len, ranges[i].key, i == 0, i == count - 1,
		};
}

static inline uint64_t send_id(struct cqe *cqe)
{
	return cqe->id | (uint64_t)cqe->id_high[0] << 16 | (uint64_t)cqe->id_high[1] << 32 |
	       (uint64_t)cqe->id_high[2] << 48;
}

/* Takes a CQE, if there is one, and gives it to whichever of two endpoints it names. */
static inline void poll_ring(struct cq_ring *ring, struct gpu *a, struct gpu *b)
{
	struct cqe *cqe = (struct cqe *)ring->attr.buffer + ring->consumed % ring->attr.num_entries;
	struct gpu *owner;

	if ((__atomic_load_n(&cqe->flags, __ATOMIC_ACQUIRE) & 1) == (ring->consumed / ring->attr.num_entries & 1))
		return;
	ring->consumed++;
	owner = cqe->qpn == a->self.qpn ? a : b;
	TRUE(cqe->qpn == owner->self.qpn && owner->sends + owner->receives < 2 * BATCH);
	TRUE(ring == (cqe->flags & OF_SEND_QUEUE ? owner->tx : owner->rx));
	*(cqe->flags & OF_SEND_QUEUE ? &owner->sent[owner->sends++] : &owner->received[owner->receives++]) = *cqe;
}

/* Polls until `from` has `sends` CQEs and `to` has `receives`. The alarm is the deadline. */
static inline void complete(struct gpu *from, int sends, struct gpu *to, int receives)
{
	while (from->sends < sends || to->receives < receives) {
		poll_ring(from->tx, from, to), poll_ring(to->rx, from, to);
		sched_yield();
	}
	TRUE(from->sends == sends && to->receives == receives);
	from->sends = to->receives = 0;
}
