/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The extensions of efa-rs, for C and C++. docs/extensions.md is their manual.
 *
 * Each object that has extensions has a macro FI_EFA_HAVE_<OBJECT>_OPS, and calls named
 * fi_<object>_efa_*. A call returns -FI_ENOSYS if the object is another provider's, or if the
 * library is older than the call. Nothing here needs a library other than libfabric.
 *
 * This header shares no name with the C provider's <rdma/fi_ext_efa.h>. Include them in any order.
 */

#ifndef FI_EFA_H
#define FI_EFA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the ops table `name` of `fid`, or NULL. It hides how providers differ in their errors. */
static inline const void *fi_efa_find_ops(struct fid *fid, const char *name)
{
	void *ops = NULL;

	if (!fid || !FI_CHECK_OP(fid->ops, struct fi_ops, ops_open))
		return NULL;
	return fi_open_ops(fid, name, 0, &ops, NULL) ? NULL : ops;
}

/*
 * Calls `op` of a table that begins with its size, if `ops` is not NULL and has that entry.
 * Structures that may grow are passed with the size that they had when the program was built.
 */
#define FI_EFA_CALL(ops, type, op, ...) \
	((ops) && (ops)->size > offsetof(type, op) ? (ops)->op(__VA_ARGS__) : -FI_ENOSYS)

/* The body of a call that finds its table by name. */
#define FI_EFA_FIND_AND_CALL(object, name, type, op, ...)                               \
	const type *ops = (const type *)fi_efa_find_ops((struct fid *)(object), name); \
	return FI_EFA_CALL(ops, type, op, __VA_ARGS__)

/* Fabric */

#define FI_EFA_HAVE_FABRIC_OPS 1

/* The feature name by which fi_fabric_efa_query() tells efa-rs from the C provider. */
#define FI_EFA_FEATURE_EFA_RS "efa-rs"

/* Asks "efa feature ops" whether the provider has a feature. Returns false if it has no such table. */
static inline bool fi_fabric_efa_query(struct fid_fabric *fabric, const char *feature)
{
	typedef bool (*query_t)(const char *feature);
	const query_t *ops = (const query_t *)fi_efa_find_ops((struct fid *)fabric, "efa feature ops");

	return ops && (*ops)(feature);
}

/* The attributes of a rail group. Zero them first. With neither place nor devices, it uses every device. */
struct fi_efa_rails_attr {
	/* Use the devices nearest to this: a PCI address, a NUMA node's number, or "any". */
	const char *place;
	/* Or use the devices in this list, such as "efa_0,efa_2". */
	const char *devices;
	/* Must be 0. */
	uint64_t flags;
	/* The wait object, as in fi_cq_attr. */
	enum fi_wait_obj wait_obj;
	uint32_t reserved;
};

struct fid_efa_rails;

#define FI_EFA_FABRIC_OPS "efa-rs fabric ops"

struct fi_efa_ops_fabric {
	size_t size;
	int (*rails_open)(struct fid_fabric *fabric, const struct fi_efa_rails_attr *attr, size_t size,
			  struct fid_efa_rails **rails, void *context);
	int (*mem_alloc)(struct fid_fabric *fabric, size_t len, void **buf);
	int (*mem_free)(struct fid_fabric *fabric, void *buf);
};

/* Opens a rail group, which fi_close() closes. `attr` may be NULL. */
static inline int fi_fabric_efa_rails_open(struct fid_fabric *fabric, const struct fi_efa_rails_attr *attr,
					   struct fid_efa_rails **rails, void *context)
{
	FI_EFA_FIND_AND_CALL(fabric, FI_EFA_FABRIC_OPS, struct fi_efa_ops_fabric, rails_open,
			     fabric, attr, sizeof(*attr), rails, context);
}

/* Allocates `len` zero bytes that peers on this host map, once they are registered. A read, a write or
 * an atomic on them then needs no system call, and a long message from them is copied once. */
static inline int fi_fabric_efa_mem_alloc(struct fid_fabric *fabric, size_t len, void **buf)
{
	FI_EFA_FIND_AND_CALL(fabric, FI_EFA_FABRIC_OPS, struct fi_efa_ops_fabric, mem_alloc, fabric, len, buf);
}

/* Frees them, through any fabric of efa-rs. Close their regions first. `buf` may be NULL. */
static inline int fi_fabric_efa_mem_free(struct fid_fabric *fabric, void *buf)
{
	FI_EFA_FIND_AND_CALL(fabric, FI_EFA_FABRIC_OPS, struct fi_efa_ops_fabric, mem_free, fabric, buf);
}

/* Domain: the C provider's "efa domain ops" and "efa gda ops", which its header declares. */

#define FI_EFA_HAVE_DOMAIN_OPS 1

struct fi_efa_mr_attr;

/* Reports the interconnects over which the adapter reaches a region. It works on the C provider too. */
static inline int fi_domain_efa_query_mr(struct fid_domain *domain, struct fid_mr *mr,
					 struct fi_efa_mr_attr *attr)
{
	typedef int (*query_t)(struct fid_mr *mr, struct fi_efa_mr_attr *attr);
	const query_t *ops = (const query_t *)fi_efa_find_ops((struct fid *)domain, "efa domain ops");

	return ops ? (*ops)(mr, attr) : -FI_ENOSYS;
}

/* Address vector. Handshakes belong to an endpoint, so each call takes an enabled one bound to the AV. */

#define FI_EFA_HAVE_AV_OPS 1

/* A peer's state. COLD: no handshake has started. FI_EFA_PEER_GREETING: handshakes are under way.
 * READY: the peer's handshake has arrived. FAILED: the peer has failed. */
enum { FI_EFA_PEER_COLD, FI_EFA_PEER_GREETING, FI_EFA_PEER_READY, FI_EFA_PEER_FAILED };
enum { FI_EFA_ROUTE_NONE, FI_EFA_ROUTE_ADAPTER, FI_EFA_ROUTE_SHM, FI_EFA_ROUTE_UDP };

struct fi_efa_peer_info {
	size_t size;		/* Set to the number of bytes that the library knows. The rest are zero. */
	uint32_t state;		/* FI_EFA_PEER_* */
	uint32_t route;		/* FI_EFA_ROUTE_*: the device that reaches the peer, after the first send */
	uint64_t features;	/* The first word of extra_info in the peer's handshake, once received */
	uint64_t rdma;		/* FI_READ and FI_WRITE, where they use RDMA and are not emulated */
	int err, prov_errno;	/* Why the peer has failed, as in fi_cq_err_entry */
};

#define FI_EFA_AV_OPS "efa-rs av ops"

struct fi_efa_ops_av {
	size_t size;
	int (*warm_up)(struct fid_av *av, struct fid_ep *ep, const fi_addr_t *peers, size_t count, int timeout);
	int (*peer_info)(struct fid_av *av, struct fid_ep *ep, fi_addr_t peer, struct fi_efa_peer_info *info,
			 size_t size);
};

/*
 * Exchanges handshakes with peers, which must be polling, and returns the error of the first that failed.
 * `timeout` is in milliseconds, or negative for none. After -FI_ETIMEDOUT the handshakes go on while the
 * endpoint is polled, so a timeout of 0 starts them.
 */
static inline int fi_av_efa_warm_up(struct fid_av *av, struct fid_ep *ep, const fi_addr_t *peers, size_t count,
				    int timeout)
{
	FI_EFA_FIND_AND_CALL(av, FI_EFA_AV_OPS, struct fi_efa_ops_av, warm_up, av, ep, peers, count, timeout);
}

/* Reports the endpoint's state for a peer. */
static inline int fi_av_efa_peer_info(struct fid_av *av, struct fid_ep *ep, fi_addr_t peer,
				      struct fi_efa_peer_info *info)
{
	FI_EFA_FIND_AND_CALL(av, FI_EFA_AV_OPS, struct fi_efa_ops_av, peer_info, av, ep, peer, info,
			     sizeof(*info));
}

/* Endpoint: an enabled FI_EP_RDM of the fabric "efa". */

#define FI_EFA_HAVE_EP_OPS 1

/* The subprotocols. */
enum {
	FI_EFA_EAGER, FI_EFA_MEDIUM, FI_EFA_LONG_CTS, FI_EFA_LONG_READ, FI_EFA_RDMA_WRITE, FI_EFA_RDMA_READ,
	FI_EFA_EMULATED_WRITE, FI_EFA_EMULATED_READ, FI_EFA_ATOMIC, FI_EFA_MAX_SUBPROTOCOLS = 16
};

struct fi_efa_volume {
	uint64_t operations, bytes;
};

struct fi_efa_stats {
	size_t size;			/* Set to the number of bytes that the library knows */

	/* Totals since fi_enable(). First, this endpoint's and its peers' operations by subprotocol. */
	struct fi_efa_volume sent[FI_EFA_MAX_SUBPROTOCOLS], received[FI_EFA_MAX_SUBPROTOCOLS];
	uint64_t refused_calls;		/* Calls that returned -FI_EAGAIN */
	uint64_t refused_packets;	/* Packets that found no receive posted at the peer (RNR) */
	uint64_t retransmissions;
	uint64_t bad_packets;
	size_t most_unexpected, most_reordered;

	/* Current values. */
	size_t unexpected;		/* Messages that no receive has matched */
	size_t reordered;		/* Messages that have overtaken an earlier one */
	size_t posted;			/* Receives that no message has matched */
	size_t txes, rxes, pkes;	/* Transmit, receive and packet entries in use */
	size_t requests;		/* Work requests that the device has not completed */
	size_t backlog;			/* Bytes that count against FI_EFA_BACKLOG_SOFT_LIMIT */
	size_t peers;
};

#define FI_EFA_EP_OPS "efa-rs ep ops"

struct fi_efa_ops_ep {
	size_t size;
	int (*stats)(struct fid_ep *ep, struct fi_efa_stats *stats, size_t size);
	ssize_t (*dump)(struct fid_ep *ep, char *buf, size_t len);
	int (*count_immediates)(struct fid_ep *ep);
	int (*expect)(struct fid_ep *ep, uint64_t immediate, uint64_t count, void *context);
	int (*landed)(struct fid_ep *ep, uint64_t immediate, uint64_t *count);
	int (*set_landed)(struct fid_ep *ep, uint64_t immediate, uint64_t count);
};

static inline int fi_ep_efa_stats(struct fid_ep *ep, struct fi_efa_stats *stats)
{
	FI_EFA_FIND_AND_CALL(ep, FI_EFA_EP_OPS, struct fi_efa_ops_ep, stats, ep, stats, sizeof(*stats));
}

/* Prints each outstanding operation and what it waits for. Returns the full length, as snprintf() does. */
static inline ssize_t fi_ep_efa_dump(struct fid_ep *ep, char *buf, size_t len)
{
	FI_EFA_FIND_AND_CALL(ep, FI_EFA_EP_OPS, struct fi_efa_ops_ep, dump, ep, buf, len);
}

/*
 * From now on, peers' writes with remote CQ data (the immediate) are counted by that value, and generate
 * no completion. Earlier writes whose completions have not been read are counted too.
 */
static inline int fi_ep_efa_count_immediates(struct fid_ep *ep)
{
	FI_EFA_FIND_AND_CALL(ep, FI_EFA_EP_OPS, struct fi_efa_ops_ep, count_immediates, ep);
}

/*
 * Posts an expectation: it completes on the receive CQ once `count` writes with `immediate` have arrived,
 * earlier ones included, and consumes them. The entry has `count` as its len. fi_cancel() cancels it.
 */
static inline int fi_ep_efa_expect(struct fid_ep *ep, uint64_t immediate, uint64_t count, void *context)
{
	FI_EFA_FIND_AND_CALL(ep, FI_EFA_EP_OPS, struct fi_efa_ops_ep, expect, ep, immediate, count, context);
}

/* Returns in `count` how many writes with `immediate` have arrived that no expectation has consumed. */
static inline int fi_ep_efa_landed(struct fid_ep *ep, uint64_t immediate, uint64_t *count)
{
	FI_EFA_FIND_AND_CALL(ep, FI_EFA_EP_OPS, struct fi_efa_ops_ep, landed, ep, immediate, count);
}

/* Sets the count that fi_ep_efa_landed() returns. Zero frees the counter of an abandoned immediate. */
static inline int fi_ep_efa_set_landed(struct fid_ep *ep, uint64_t immediate, uint64_t count)
{
	FI_EFA_FIND_AND_CALL(ep, FI_EFA_EP_OPS, struct fi_efa_ops_ep, set_landed, ep, immediate, count);
}

/* Rail group: several adapters as one endpoint. Any number of threads may use one. */

#define FI_EFA_HAVE_RAILS_OPS 1

enum { FI_EFA_CLASS_RAILS = 0xefa0001, FI_EFA_CLASS_RAILS_MR };

struct fid_efa_rails {
	struct fid fid;
	const struct fi_efa_ops_rails *ops;
};

struct fid_efa_rails_mr {
	struct fid fid;
};

/* The common arguments of writes and reads. Like their arrays, it may be reused when the call returns. */
struct fi_efa_transfer {
	struct fid_efa_rails_mr *mr;	/* The local region */
	fi_addr_t peer;
	const void *desc;		/* The peer's region, from its fi_rails_efa_mr_desc() */
	size_t desc_len;
	uint64_t flags;			/* With FI_REMOTE_CQ_DATA, the target counts a write once under */
	uint64_t data;			/* the immediate `data`, when all its bytes have arrived */
	void *context;
};

/* A contiguous range of a transfer, by its offsets in the two regions. */
struct fi_efa_segment {
	size_t local, remote, len;
};

struct fi_efa_completion {
	void *op_context;
	uint64_t flags;		/* As in a completion queue. An expectation has FI_REMOTE_WRITE */
	size_t len;		/* A receive's bytes, or an expectation's count */
	uint64_t data;		/* An expectation's immediate */
	uint64_t tag;
	fi_addr_t src_addr;
	int err, prov_errno;	/* 0, or as in an error entry */
	const char *err_text;	/* NULL, or valid until this thread reads another failure of the group */
};

#define FI_EFA_RAILS_OPS "efa-rs rails ops"

struct fi_efa_ops_rails {
	size_t size;
	int (*count)(struct fid_efa_rails *rails);
	int (*getname)(struct fid_efa_rails *rails, void *addr, size_t *len);
	int (*insert)(struct fid_efa_rails *rails, const void *addr, size_t len, fi_addr_t *peer);
	int (*remove)(struct fid_efa_rails *rails, fi_addr_t peer);
	int (*mr_reg)(struct fid_efa_rails *rails, void *buf, size_t len, uint64_t access,
		      enum fi_hmem_iface iface, struct fid_efa_rails_mr **mr, void *context);
	int (*mr_desc)(struct fid_efa_rails *rails, struct fid_efa_rails_mr *mr, void *desc, size_t *len);
	int (*segments)(struct fid_efa_rails *rails, uint64_t op, const struct fi_efa_transfer *transfer,
			const struct fi_efa_segment *segments, size_t count);
	int (*pages)(struct fid_efa_rails *rails, uint64_t op, const struct fi_efa_transfer *transfer,
		     size_t page_len, const uint32_t *local, const uint32_t *remote, size_t count);
	int (*send)(struct fid_efa_rails *rails, const void *buf, size_t len, struct fid_efa_rails_mr *mr,
		    fi_addr_t peer, uint64_t tag, void *context);
	int (*recv)(struct fid_efa_rails *rails, void *buf, size_t len, struct fid_efa_rails_mr *mr,
		    fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context);
	int (*expect)(struct fid_efa_rails *rails, uint64_t immediate, uint64_t count, void *context);
	int (*landed)(struct fid_efa_rails *rails, uint64_t immediate, uint64_t *count);
	int (*set_landed)(struct fid_efa_rails *rails, uint64_t immediate, uint64_t count);
	int (*cancel)(struct fid_efa_rails *rails, void *context);
	ssize_t (*wait)(struct fid_efa_rails *rails, struct fi_efa_completion *entries, size_t size,
			size_t count, int timeout);
	int (*stats)(struct fid_efa_rails *rails, size_t rail, struct fi_efa_stats *stats, size_t size);
	ssize_t (*dump)(struct fid_efa_rails *rails, char *buf, size_t len);
	ssize_t (*discard)(struct fid_efa_rails *rails, fi_addr_t peer, uint64_t tag, uint64_t ignore);
};

#define FI_EFA_RAILS_CALL(op, ...) FI_EFA_CALL(rails->ops, struct fi_efa_ops_rails, op, __VA_ARGS__)

/* Returns the number of rails. */
static inline int fi_rails_efa_count(struct fid_efa_rails *rails)
{
	return FI_EFA_RAILS_CALL(count, rails);
}

/* Gets the group's address. Like fi_getname(), it sets `len`, and may return -FI_ETOOSMALL. */
static inline int fi_rails_efa_getname(struct fid_efa_rails *rails, void *addr, size_t *len)
{
	return FI_EFA_RAILS_CALL(getname, rails, addr, len);
}

/* Inserts another group's address under a new fi_addr_t, never reused, and starts the handshakes. */
static inline int fi_rails_efa_insert(struct fid_efa_rails *rails, const void *addr, size_t len,
				      fi_addr_t *peer)
{
	return FI_EFA_RAILS_CALL(insert, rails, addr, len, peer);
}

/*
 * Removes a peer to which no transfer is outstanding. Receives directed at it fail with FI_ECANCELED. Until it
 * is inserted again, its unexpected messages are dropped and its writes are not counted. The peer is notified,
 * and its operations then fail.
 */
static inline int fi_rails_efa_remove(struct fid_efa_rails *rails, fi_addr_t peer)
{
	return FI_EFA_RAILS_CALL(remove, rails, peer);
}

/* Registers memory with every rail, until fi_close(). `access` is as for fi_mr_reg(). */
static inline int fi_rails_efa_mr_reg(struct fid_efa_rails *rails, void *buf, size_t len, uint64_t access,
				      enum fi_hmem_iface iface, struct fid_efa_rails_mr **mr, void *context)
{
	return FI_EFA_RAILS_CALL(mr_reg, rails, buf, len, access, iface, mr, context);
}

/* Gets the descriptor, with the keys, by which peers access the region. `len` is as in fi_getname(). */
static inline int fi_rails_efa_mr_desc(struct fid_efa_rails *rails, struct fid_efa_rails_mr *mr, void *desc,
				       size_t *len)
{
	return FI_EFA_RAILS_CALL(mr_desc, rails, mr, desc, len);
}

/*
 * Writes and reads. Each has one completion, and none returns -FI_EAGAIN. Until it completes, its local bytes
 * follow the rules of fi_write() and fi_read(), and its region must stay open unless the group is closed.
 */

static inline int fi_rails_efa_write_segments(struct fid_efa_rails *rails,
					      const struct fi_efa_transfer *transfer,
					      const struct fi_efa_segment *segments, size_t count)
{
	return FI_EFA_RAILS_CALL(segments, rails, FI_WRITE, transfer, segments, count);
}

/* Writes page local[i] of the local region to page remote[i] of the peer's, for each i. */
static inline int fi_rails_efa_write_pages(struct fid_efa_rails *rails, const struct fi_efa_transfer *transfer,
					   size_t page_len, const uint32_t *local, const uint32_t *remote,
					   size_t count)
{
	return FI_EFA_RAILS_CALL(pages, rails, FI_WRITE, transfer, page_len, local, remote, count);
}

static inline int fi_rails_efa_write(struct fid_efa_rails *rails, const struct fi_efa_transfer *transfer,
				     size_t local, size_t remote, size_t len)
{
	const struct fi_efa_segment segment = { local, remote, len };

	return fi_rails_efa_write_segments(rails, transfer, &segment, 1);
}

static inline int fi_rails_efa_read_segments(struct fid_efa_rails *rails,
					     const struct fi_efa_transfer *transfer,
					     const struct fi_efa_segment *segments, size_t count)
{
	return FI_EFA_RAILS_CALL(segments, rails, FI_READ, transfer, segments, count);
}

static inline int fi_rails_efa_read_pages(struct fid_efa_rails *rails, const struct fi_efa_transfer *transfer,
					  size_t page_len, const uint32_t *local, const uint32_t *remote,
					  size_t count)
{
	return FI_EFA_RAILS_CALL(pages, rails, FI_READ, transfer, page_len, local, remote, count);
}

static inline int fi_rails_efa_read(struct fid_efa_rails *rails, const struct fi_efa_transfer *transfer,
				    size_t local, size_t remote, size_t len)
{
	const struct fi_efa_segment segment = { local, remote, len };

	return fi_rails_efa_read_segments(rails, transfer, &segment, 1);
}

/* fi_tsend() and fi_trecv() on the first rail, which may return -FI_EAGAIN. `mr` may be NULL for host memory. */
static inline int fi_rails_efa_send(struct fid_efa_rails *rails, const void *buf, size_t len,
				    struct fid_efa_rails_mr *mr, fi_addr_t peer, uint64_t tag, void *context)
{
	return FI_EFA_RAILS_CALL(send, rails, buf, len, mr, peer, tag, context);
}

static inline int fi_rails_efa_recv(struct fid_efa_rails *rails, void *buf, size_t len,
				    struct fid_efa_rails_mr *mr, fi_addr_t peer, uint64_t tag, uint64_t ignore,
				    void *context)
{
	return FI_EFA_RAILS_CALL(recv, rails, buf, len, mr, peer, tag, ignore, context);
}

/* Drops the unexpected messages that match `peer`, `tag` and `ignore`, and returns how many. */
static inline ssize_t fi_rails_efa_discard(struct fid_efa_rails *rails, fi_addr_t peer, uint64_t tag,
					   uint64_t ignore)
{
	return FI_EFA_RAILS_CALL(discard, rails, peer, tag, ignore);
}

/* Like fi_ep_efa_expect(), for writes on any rail. A group always counts immediates. */
static inline int fi_rails_efa_expect(struct fid_efa_rails *rails, uint64_t immediate, uint64_t count,
				      void *context)
{
	return FI_EFA_RAILS_CALL(expect, rails, immediate, count, context);
}

static inline int fi_rails_efa_landed(struct fid_efa_rails *rails, uint64_t immediate, uint64_t *count)
{
	return FI_EFA_RAILS_CALL(landed, rails, immediate, count);
}

/*
 * Sets the count of `immediate`. Zero abandons it: writes that a peer started before it was notified are not
 * counted, and those that it is still posting fail. That takes a round trip, after which the immediate can be
 * reused. Peers need not poll for it. A peer that has stopped delays it once, by 100 ms.
 */
static inline int fi_rails_efa_set_landed(struct fid_efa_rails *rails, uint64_t immediate, uint64_t count)
{
	return FI_EFA_RAILS_CALL(set_landed, rails, immediate, count);
}

/* Fails a receive or an expectation with FI_ECANCELED. -FI_ENOENT if none has this context. */
static inline int fi_rails_efa_cancel(struct fid_efa_rails *rails, void *context)
{
	return FI_EFA_RAILS_CALL(cancel, rails, context);
}

/*
 * Progresses the group, and returns the number of completions read, errors included, or -FI_EAGAIN. With a
 * count of 0 it only progresses, and returns 0.
 */
static inline ssize_t fi_rails_efa_poll(struct fid_efa_rails *rails, struct fi_efa_completion *entries,
					size_t count)
{
	return FI_EFA_RAILS_CALL(wait, rails, entries, sizeof(*entries), count, 0);
}

/* A fi_rails_efa_poll() that blocks as fi_cq_sread() does. FI_GETWAIT and fi_trywait() take a group too. */
static inline ssize_t fi_rails_efa_wait(struct fid_efa_rails *rails, struct fi_efa_completion *entries,
					size_t count, int timeout)
{
	return FI_EFA_RAILS_CALL(wait, rails, entries, sizeof(*entries), count, timeout);
}

/* Gets the statistics of one rail's endpoint. */
static inline int fi_rails_efa_stats(struct fid_efa_rails *rails, size_t rail, struct fi_efa_stats *stats)
{
	return FI_EFA_RAILS_CALL(stats, rails, rail, stats, sizeof(*stats));
}

/* Like fi_ep_efa_dump(), for the group. */
static inline ssize_t fi_rails_efa_dump(struct fid_efa_rails *rails, char *buf, size_t len)
{
	return FI_EFA_RAILS_CALL(dump, rails, buf, len);
}

#ifdef __cplusplus
}
#endif

#endif /* FI_EFA_H */
