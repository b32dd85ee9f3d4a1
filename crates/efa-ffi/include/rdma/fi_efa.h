/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The extensions of efa-rs, for C and C++. docs/extensions.md is their manual.
 *
 * Each object that has extensions has a macro FI_EFA_HAVE_<OBJECT>_OPS, and calls named
 * fi_<object>_efa_*. A call returns -FI_ENOSYS if the object is another provider's, or if the
 * library is older than the call. Nothing here needs a library other than libfabric.
 *
 * It defines nothing that the C provider's <rdma/fi_ext_efa.h> does, so the two go in any order.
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

/* The table that `fid` offers under `name`, or NULL. Providers differ in how they say no. */
static inline const void *fi_efa_find_ops(struct fid *fid, const char *name)
{
	void *ops = NULL;

	if (!fid || !FI_CHECK_OP(fid->ops, struct fi_ops, ops_open))
		return NULL;
	return fi_open_ops(fid, name, 0, &ops, NULL) ? NULL : ops;
}

/*
 * Calls `op` of a table that begins with its size, if `ops` is one and is long enough.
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

/* The feature that efa-rs has and the C provider has not. */
#define FI_EFA_FEATURE_EFA_RS "efa-rs"

/* Whether the provider has this feature, by "efa feature ops". False if it has no such table. */
static inline bool fi_fabric_efa_query(struct fid_fabric *fabric, const char *feature)
{
	typedef bool (*query_t)(const char *feature);
	const query_t *ops = (const query_t *)fi_efa_find_ops((struct fid *)fabric, "efa feature ops");

	return ops && (*ops)(feature);
}

/* Zero it first. Without a place or devices, a group has every device of the fabric. */
struct fi_efa_rails_attr {
	/* Take the devices nearest to this: a PCI address, a NUMA node's number, or "any". */
	const char *place;
	/* Or take these, as in "efa_0,efa_2". */
	const char *devices;
	/* None is defined. */
	uint64_t flags;
	/* As for a completion queue. */
	enum fi_wait_obj wait_obj;
	uint32_t reserved;
};

struct fid_efa_rails;

#define FI_EFA_FABRIC_OPS "efa-rs fabric ops"

struct fi_efa_ops_fabric {
	size_t size;
	int (*rails_open)(struct fid_fabric *fabric, const struct fi_efa_rails_attr *attr, size_t size,
			  struct fid_efa_rails **rails, void *context);
};

/* Opens a rail group, which fi_close() closes. `attr` may be NULL. */
static inline int fi_fabric_efa_rails_open(struct fid_fabric *fabric, const struct fi_efa_rails_attr *attr,
					   struct fid_efa_rails **rails, void *context)
{
	FI_EFA_FIND_AND_CALL(fabric, FI_EFA_FABRIC_OPS, struct fi_efa_ops_fabric, rails_open,
			     fabric, attr, sizeof(*attr), rails, context);
}

/* Domain: the C provider's "efa domain ops" and "efa gda ops", which its header declares. */

#define FI_EFA_HAVE_DOMAIN_OPS 1

struct fi_efa_mr_attr;

/* Over which interconnects the adapter reaches a region. The C provider answers this too. */
static inline int fi_domain_efa_query_mr(struct fid_domain *domain, struct fid_mr *mr,
					 struct fi_efa_mr_attr *attr)
{
	typedef int (*query_t)(struct fid_mr *mr, struct fi_efa_mr_attr *attr);
	const query_t *ops = (const query_t *)fi_efa_find_ops((struct fid *)domain, "efa domain ops");

	return ops ? (*ops)(mr, attr) : -FI_ENOSYS;
}

/* Address vector. Handshakes are an endpoint's, so each call names an enabled one that is bound to it. */

#define FI_EFA_HAVE_AV_OPS 1

enum { FI_EFA_PEER_COLD, FI_EFA_PEER_GREETING, FI_EFA_PEER_READY, FI_EFA_PEER_FAILED };
enum { FI_EFA_ROUTE_NONE, FI_EFA_ROUTE_ADAPTER, FI_EFA_ROUTE_SHM, FI_EFA_ROUTE_UDP };

struct fi_efa_peer_info {
	size_t size;		/* Set to the number of bytes that the library knows. The rest are zero. */
	uint32_t state;		/* FI_EFA_PEER_* */
	uint32_t route;		/* FI_EFA_ROUTE_*: what packets to it take, once one has been sent */
	uint64_t features;	/* The first word of its handshake's extra_info, once that has come */
	uint64_t rdma;		/* FI_READ and FI_WRITE, where the adapter does those by itself */
	int err, prov_errno;	/* Why it has failed, as in an error entry */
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

/* What the endpoint knows of a peer. */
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
	size_t size;			/* As in fi_efa_peer_info */

	/* Since it was enabled. The caller's operations and its peers', by subprotocol: */
	struct fi_efa_volume sent[FI_EFA_MAX_SUBPROTOCOLS], received[FI_EFA_MAX_SUBPROTOCOLS];
	uint64_t refused_calls;		/* With -FI_EAGAIN */
	uint64_t refused_packets;	/* By a peer that had no receive posted (RNR) */
	uint64_t retransmissions;
	uint64_t bad_packets;
	size_t most_unexpected, most_reordered;

	/* At this moment. */
	size_t unexpected;		/* Messages that no receive has matched */
	size_t reordered;		/* Messages that have overtaken an earlier one */
	size_t posted;			/* Receives that no message has matched */
	size_t txes, rxes, pkes;	/* Entries of the pools */
	size_t requests;		/* That the device has not completed */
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

/* Prints, for people, all that is unfinished and what it waits for. It returns what snprintf() would. */
static inline ssize_t fi_ep_efa_dump(struct fid_ep *ep, char *buf, size_t len)
{
	FI_EFA_FIND_AND_CALL(ep, FI_EFA_EP_OPS, struct fi_efa_ops_ep, dump, ep, buf, len);
}

/*
 * From now on, peers' writes with CQ data are counted by that data, their immediate, and get no completion.
 * So are the earlier ones whose completions have not been read.
 */
static inline int fi_ep_efa_count_immediates(struct fid_ep *ep)
{
	FI_EFA_FIND_AND_CALL(ep, FI_EFA_EP_OPS, struct fi_efa_ops_ep, count_immediates, ep);
}

/*
 * Completes on the queue for FI_RECV once `count` writes with `immediate` have landed, earlier ones
 * included, and uses them up. The entry has `count` as its len. fi_cancel() cancels it.
 */
static inline int fi_ep_efa_expect(struct fid_ep *ep, uint64_t immediate, uint64_t count, void *context)
{
	FI_EFA_FIND_AND_CALL(ep, FI_EFA_EP_OPS, struct fi_efa_ops_ep, expect, ep, immediate, count, context);
}

/* How many writes with `immediate` have landed that no expectation has used up. */
static inline int fi_ep_efa_landed(struct fid_ep *ep, uint64_t immediate, uint64_t *count)
{
	FI_EFA_FIND_AND_CALL(ep, FI_EFA_EP_OPS, struct fi_efa_ops_ep, landed, ep, immediate, count);
}

/* Changes that number. Zero frees what an abandoned immediate holds. */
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

/* What every write and read has. Like the arrays beside it, it is free again when the call returns. */
struct fi_efa_transfer {
	struct fid_efa_rails_mr *mr;	/* The local region */
	fi_addr_t peer;
	const void *desc;		/* The peer's region, from its fi_rails_efa_mr_desc() */
	size_t desc_len;
	uint64_t flags;			/* With FI_REMOTE_CQ_DATA, a write counts once under `data` at */
	uint64_t data;			/* its target, when all of it has landed */
	void *context;
};

/* A run of bytes, by its offsets in the two regions. */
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

/* How many rails it has. */
static inline int fi_rails_efa_count(struct fid_efa_rails *rails)
{
	return FI_EFA_RAILS_CALL(count, rails);
}

/* Its address for other groups. As fi_getname(), it sets `len`, and may return -FI_ETOOSMALL. */
static inline int fi_rails_efa_getname(struct fid_efa_rails *rails, void *addr, size_t *len)
{
	return FI_EFA_RAILS_CALL(getname, rails, addr, len);
}

/* Gives another group a number that none has had, and starts the handshakes with it. */
static inline int fi_rails_efa_insert(struct fid_efa_rails *rails, const void *addr, size_t len,
				      fi_addr_t *peer)
{
	return FI_EFA_RAILS_CALL(insert, rails, addr, len, peer);
}

/*
 * Ends all dealings with a group with which no transfer of ours is outstanding. Receives that name it fail with
 * FI_ECANCELED. Until it is inserted again, its unmatched messages are dropped and its writes do not count. It
 * is told, and its operations then fail.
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

/* What peers name the region by, as for fi_rails_efa_getname(). It holds the keys. */
static inline int fi_rails_efa_mr_desc(struct fid_efa_rails *rails, struct fid_efa_rails_mr *mr, void *desc,
				       size_t *len)
{
	return FI_EFA_RAILS_CALL(mr_desc, rails, mr, desc, len);
}

/*
 * Writes and reads. Each has one completion, and none returns -FI_EAGAIN. Until it completes, the bytes that
 * it names are kept as for fi_write() and fi_read(), and its region stays open unless the group is closed.
 */

static inline int fi_rails_efa_write_segments(struct fid_efa_rails *rails,
					      const struct fi_efa_transfer *transfer,
					      const struct fi_efa_segment *segments, size_t count)
{
	return FI_EFA_RAILS_CALL(segments, rails, FI_WRITE, transfer, segments, count);
}

/* Page local[i] of this region and page remote[i] of the peer's, for each i. */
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

/* Drops the messages that have arrived and that such a receive would take, and returns how many. */
static inline ssize_t fi_rails_efa_discard(struct fid_efa_rails *rails, fi_addr_t peer, uint64_t tag,
					   uint64_t ignore)
{
	return FI_EFA_RAILS_CALL(discard, rails, peer, tag, ignore);
}

/* As on an endpoint, for writes on any rail. A group always counts immediates. */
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
 * Zero gives up a request: no write with `immediate` that a group has started by the time it hears of this will
 * count, and those that are still being posted fail. That takes a round trip, after which the immediate can be
 * asked for again. Peers need not poll for it, and one that has stopped is waited for once, for 100 ms.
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
 * Drives the group, and returns how many completions it has stored, failures among them, or -FI_EAGAIN. With
 * a count of 0 it only drives, and returns 0.
 */
static inline ssize_t fi_rails_efa_poll(struct fid_efa_rails *rails, struct fi_efa_completion *entries,
					size_t count)
{
	return FI_EFA_RAILS_CALL(wait, rails, entries, sizeof(*entries), count, 0);
}

/* The same, but it blocks as fi_cq_sread() does. FI_GETWAIT and fi_trywait() work on a group too. */
static inline ssize_t fi_rails_efa_wait(struct fid_efa_rails *rails, struct fi_efa_completion *entries,
					size_t count, int timeout)
{
	return FI_EFA_RAILS_CALL(wait, rails, entries, sizeof(*entries), count, timeout);
}

/* Those of one rail's endpoint. */
static inline int fi_rails_efa_stats(struct fid_efa_rails *rails, size_t rail, struct fi_efa_stats *stats)
{
	return FI_EFA_RAILS_CALL(stats, rails, rail, stats, sizeof(*stats));
}

/* As on an endpoint. */
static inline ssize_t fi_rails_efa_dump(struct fid_efa_rails *rails, char *buf, size_t len)
{
	return FI_EFA_RAILS_CALL(dump, rails, buf, len);
}

#ifdef __cplusplus
}
#endif

#endif /* FI_EFA_H */
