/* "efa gda ops" gives what libibverbs and libefa gave the provider, and refuses what they lack. */

#include "rings.h"

#include "../c/window.h"

enum { TX_SIZE = 64, RX_SIZE = 256 };

static struct rig g_rig;
static struct fi_efa_ops_gda *g_ops;
static char g_memory[64];
static struct ibv_ah *g_last_ah;
static struct ibv_mr *g_last_mr;

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return g_last_ah = REAL(ibv_create_ah)(pd, attr);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *at, size_t len, uint64_t iova, unsigned access)
{
	return g_last_mr = REAL(ibv_reg_mr_iova2)(pd, at, len, iova, access);
}

static void start(int libefa)
{
	g_libefa = libefa;
	setenv("FI_LOG_LEVEL", "warn", 1);
	g_rig = rig_of("efa-direct", FI_EP_RDM, FI_THREAD_SAFE);
	g_rig.info->tx_attr->size = TX_SIZE, g_rig.info->rx_attr->size = RX_SIZE;
	OK(fi_open_ops(&g_rig.domain->fid, FI_EFA_GDA_OPS, 0, (void **)&g_ops, NULL));
}

static int try_cq(struct fi_cq_attr attr, struct fi_efa_cq_init_attr efa, struct fid_cq **cq)
{
	return g_ops->cq_open_ext(g_rig.domain, &attr, &efa, cq, CONTEXT(9));
}

#define SIZED(entries) ((struct fi_cq_attr){ .size = (entries), .format = FI_CQ_FORMAT_MSG })
#define IN_HOST ((struct fi_efa_cq_init_attr){ 0 })
#define IN_DMABUF(...) ((struct fi_efa_cq_init_attr){ FI_EFA_CQ_INIT_FLAGS_EXT_MEM_DMABUF, { __VA_ARGS__ } })

static struct fid_cq *lent_cq(size_t size)
{
	struct fid_cq *cq;

	OK(try_cq(SIZED(size), IN_HOST, &cq));
	return cq;
}

static void query_addr(struct rig rig, struct fi_efa_ops_gda *ops, struct node node)
{
	struct { uint8_t gid[16]; uint16_t qpn, pad; uint32_t qkey; uint64_t reserved; } name;
	struct rig other = rig_open(FI_THREAD_SAFE);
	struct node rdm = node_open(other), idle = node_bind(rig, NULL);
	size_t len = sizeof(name);
	static int host;
	uint16_t ahn, qpn;
	uint32_t qkey;
	fi_addr_t peer;

	OK(fi_getname(&node.ep->fid, &name, &len));
	for (int i = 0; i < 3; i++) {
		name.gid[13] = ++host, name.qpn = 100 + host, name.qkey = 0x10000 + host;
		EQ(fi_av_insert(rig.av, &name, 1, &peer, 0, NULL), 1);
		OK(ops->query_addr(node.ep, peer, &ahn, &qpn, &qkey));
		/* The emulator keeps a handle's number there. */
		TRUE(ahn == g_last_ah->handle && qpn == name.qpn && qkey == name.qkey);
	}
	EQ(ops->query_addr(node.ep, peer + 1, &ahn, &qpn, &qkey), -FI_EINVAL);
	EQ(ops->query_addr(node.ep, peer, NULL, &qpn, &qkey), -FI_EINVAL);
	EQ(ops->query_addr(NULL, peer, &ahn, &qpn, &qkey), -FI_EINVAL);
	EQ(ops->query_addr(rdm.ep, rdm.addr, &ahn, &qpn, &qkey), -FI_EINVAL);
	EQ(ops->query_addr(idle.ep, peer, &ahn, &qpn, &qkey), -FI_EOPBADSTATE);
	node_close(idle), node_close(rdm);
	rig_close(other);
}

static void ordinary_objects(void)
{
	struct node node = node_open(g_rig);
	struct window window = window_open(g_rig, g_memory, sizeof(g_memory), FI_SEND);
	struct fid_cntr *cntr = NULL;
	void *attr = g_memory;

	EQ(g_ops->get_mr_lkey(window.mr), g_last_mr->lkey);
	EQ(g_ops->get_mr_lkey(NULL), FI_KEY_NOTAVAIL);
	query_addr(g_rig, g_ops, node);
	EQ(g_ops->query_qp_wqs(node.ep, attr, attr), -FI_EOPNOTSUPP);
	EQ(g_ops->query_cq(node.tx, attr), -FI_EOPNOTSUPP);
	EQ(g_ops->cntr_open_ext(g_rig.domain, attr, &cntr, NULL, attr), -FI_EOPNOTSUPP);
	TRUE(!cntr);
	window_close(window), node_close(node);
}

static void lacks_rings(int libefa)
{
	struct fi_efa_wq_attr sq, rq;
	struct fi_efa_cq_attr ring;
	struct fid_cq *cq = NULL;
	struct node node;

	start(libefa);
	EQ(try_cq(SIZED(8), IN_DMABUF(.length = 4096), &cq), -FI_EOPNOTSUPP);
	TRUE(!cq);
	cq = lent_cq(8);
	node = node_open_with(g_rig, cq, cq, 0);
	EQ(g_ops->query_cq(cq, &ring), -FI_EOPNOTSUPP);
	EQ(g_ops->query_qp_wqs(node.ep, &sq, &rq), -FI_EOPNOTSUPP);
	node_close(node), rig_close(g_rig);
}

static void adapter_lacks_rings(void)
{
	lacks_rings(EMULATOR);
}

static void libefa_lacks_queries(void)
{
	lacks_rings(WITHOUT_QUERIES);
}

static struct ibv_cq *cq_behind(struct fid_cq *cq, uint32_t entries)
{
	struct fi_efa_cq_attr ring;

	OK(g_ops->query_cq(cq, &ring));
	TRUE(ring.entry_size == 32 && ring.num_entries == entries);
	return INSIDE(ring.buffer, -CQ_BUFFER);
}

static struct ibv_qp *qp_behind(struct fid_ep *ep)
{
	struct fi_efa_wq_attr sq, rq;
	struct ibv_qp *qp;

	OK(g_ops->query_qp_wqs(ep, &sq, &rq));
	qp = INSIDE(sq.buffer, -SQ_BUFFER);
	TRUE(sq.doorbell == INSIDE(qp, SQ_DOORBELL) && rq.doorbell == INSIDE(qp, RQ_DOORBELL));
	TRUE(rq.buffer == INSIDE(qp, RQ_BUFFER));
	TRUE(sq.entry_size == 64 && sq.num_entries == TX_SIZE && sq.max_batch == 13);
	TRUE(rq.entry_size == 16 && rq.num_entries == RX_SIZE && rq.max_batch == 17);
	return qp;
}

static struct ibv_wc polled(struct ibv_cq *cq, struct fid_cq *other)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		drive(other);
	return wc;
}

/* In the order of libfabric's fabtests/prov/efa/src/efa_gda.c, with verbs in place of a GPU. */
static void exchange(void)
{
	struct node peer = node_open(g_rig), lent;
	struct ibv_ah *ah = g_last_ah;
	struct window window = window_open(g_rig, g_memory, sizeof(g_memory), FI_SEND | FI_RECV);
	struct ibv_sge sge = { window.addr, sizeof(g_memory), g_ops->get_mr_lkey(window.mr) };
	struct ibv_recv_wr recv = { .wr_id = 5, .sg_list = &sge, .num_sge = 1 }, *bad_recv;
	struct ibv_send_wr send = { .wr_id = 6, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad_send;
	struct fid_cq *tx, *rx = lent_cq(RX_SIZE);
	struct ibv_cq *sends, *receives = cq_behind(rx, RX_SIZE);
	struct fi_cq_tagged_entry entry;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	struct ibv_qp *qp;
	struct ibv_wc wc;
	uint16_t ahn, qpn;
	fi_addr_t from;
	char echo[8];

	TRUE(!g_cq_init.flags && !g_cq_init.ext_mem_dmabuf.length);
	OK(try_cq(SIZED(TX_SIZE), IN_DMABUF((uint8_t *)g_memory, 5ULL << 32, 7ULL << 32, 42), &tx));
	EQ(g_cq_init.flags, EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF);
	EQ(g_cq_init.wc_flags, EFADV_WC_EX_WITH_SGID | EFADV_WC_EX_WITH_IS_UNSOLICITED);
	TRUE(g_cq_init.ext_mem_dmabuf.buffer == (uint8_t *)g_memory && g_cq_init.ext_mem_dmabuf.fd == 42);
	TRUE(g_cq_init.ext_mem_dmabuf.length == 5ULL << 32 && g_cq_init.ext_mem_dmabuf.offset == 7ULL << 32);
	TRUE(tx->fid.fclass == FI_CLASS_CQ && tx->fid.context == CONTEXT(9));
	sends = cq_behind(tx, TX_SIZE);

	lent = node_open_with(g_rig, tx, rx, 0);
	qp = qp_behind(lent.ep);
	OK(REAL(ibv_query_qp)(qp, &attr, IBV_QP_STATE | IBV_QP_RNR_RETRY, &init));
	TRUE(attr.qp_state == IBV_QPS_RTS && attr.rnr_retry == 7 && init.qp_type == IBV_QPT_DRIVER);
	TRUE(init.send_cq == sends && init.recv_cq == receives);

	/* Had the library posted a receive, this one would not be the first. */
	OK(ibv_post_recv(qp, &recv, &bad_recv));
	OK(fi_recv(peer.ep, echo, sizeof(echo), NULL, FI_ADDR_UNSPEC, NULL));
	POST(fi_send(peer.ep, "ping", 5, NULL, lent.addr, NULL), peer.tx, NULL);
	next(peer.tx, NULL);
	wc = polled(receives, peer.tx);
	TRUE(wc.status == IBV_WC_SUCCESS && wc.wr_id == 5 && wc.byte_len == 5 && !strcmp(g_memory, "ping"));

	OK(g_ops->query_addr(lent.ep, peer.addr, &ahn, &qpn, &send.wr.ud.remote_qkey));
	TRUE(ahn == ah->handle && ahn == wc.slid && qpn == wc.src_qp);
	send.wr.ud.ah = ah, send.wr.ud.remote_qpn = qpn;
	strcpy(g_memory, "pong!"), sge.length = 6;
	OK(ibv_post_send(qp, &send, &bad_send));
	wc = polled(sends, peer.rx);
	TRUE(wc.status == IBV_WC_SUCCESS && wc.wr_id == 6);
	EQ(await(peer.rx, NULL, &entry, &from), 1);
	TRUE(entry.len == 6 && from == lent.addr && !strcmp(echo, "pong!"));
	window_close(window), node_close(lent), node_close(peer);
}

static void bad_queues(void)
{
	struct fi_cq_attr attr = SIZED(8);
	struct rig other = rig_open(FI_THREAD_SAFE);
	struct fi_efa_cq_attr ring;
	struct fid_cq *cq = NULL;

	EQ(g_ops->cq_open_ext(NULL, &attr, &IN_HOST, &cq, NULL), -FI_EINVAL);
	EQ(g_ops->cq_open_ext(other.domain, &attr, &IN_HOST, &cq, NULL), -FI_EOPNOTSUPP);
	EQ(g_ops->cq_open_ext(g_rig.domain, NULL, &IN_HOST, &cq, NULL), -FI_EINVAL);
	EQ(g_ops->cq_open_ext(g_rig.domain, &attr, NULL, &cq, NULL), -FI_EINVAL);
	EQ(try_cq(attr, IN_HOST, NULL), -FI_EINVAL);
	EQ(try_cq(attr, (struct fi_efa_cq_init_attr){ .flags = 2 }, &cq), -FI_EBADFLAGS);
	EQ(try_cq(attr, IN_DMABUF(.length = 0), &cq), -FI_EINVAL);
	EQ(try_cq(attr, IN_DMABUF(.length = 4096, .fd = -1), &cq), -FI_EINVAL);
	EQ(try_cq(SIZED((1ULL << 32) + 8), IN_HOST, &cq), -FI_EINVAL);
	EQ(try_cq((struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, IN_HOST, &cq), -FI_ENOSYS);
	TRUE(!cq);

	/* As for a GPU's memory, which the process has not mapped. */
	OK(try_cq(SIZED(0), IN_DMABUF(.length = 1 << 20), &cq));
	TRUE(g_cq_init.flags && !g_cq_init.ext_mem_dmabuf.buffer);
	cq_behind(cq, 16384);
	EQ(g_ops->query_cq(cq, NULL), -FI_EINVAL);
	EQ(g_ops->query_cq(NULL, &ring), -FI_EINVAL);
	EQ(fi_cq_read(cq, g_memory, 1), -FI_ENOSYS);
	EQ(fi_cq_readerr(cq, &(struct fi_cq_err_entry){ 0 }, 0), -FI_ENOSYS);
	TRUE(strstr(fi_cq_strerror(cq, 10, NULL, NULL, 0), "no receive"));
	OK(fi_close(&cq->fid));
	rig_close(other);
}

static void mixed_queues(void)
{
	struct rig other = rig_of("efa-direct", FI_EP_RDM, FI_THREAD_SAFE);
	struct fid_cq *lent = lent_cq(8), *ordinary = cq_open(g_rig, FI_CQ_FORMAT_MSG);
	struct fid_cntr *cntr = cntr_open(g_rig, FI_WAIT_NONE);
	struct fid *pairs[][2] = {
		{ &lent->fid, &ordinary->fid }, { &ordinary->fid, &lent->fid },
		{ &lent->fid, &cntr->fid }, { &cntr->fid, &lent->fid },
	};
	struct node node;

	for (size_t i = 0; i < COUNT(pairs); i++) {
		node = node_bind(g_rig, NULL);
		OK(fi_ep_bind(node.ep, pairs[i][0], FI_SEND));
		EQ(fi_ep_bind(node.ep, pairs[i][1], FI_RECV), -FI_EINVAL);
		EQ(fi_ep_bind(node.ep, pairs[i][0], FI_SEND), -FI_EINVAL);
		EQ(fi_enable(node.ep), -FI_ENOCQ);
		node_close(node);
	}
	node = node_bind(other, NULL);
	EQ(fi_ep_bind(node.ep, &lent->fid, FI_SEND), -FI_EDOMAIN);
	node_close(node), rig_close(other);
	OK(fi_close(&lent->fid) | fi_close(&ordinary->fid) | fi_close(&cntr->fid));
}

static void life_of_an_endpoint(void)
{
	struct fid_cq *cq = lent_cq(8), *none = NULL;
	struct node node, sender;
	struct fi_efa_wq_attr sq, rq;
	struct fi_efa_cq_attr ring;
	struct fid_eq *eq;
	struct ibv_qp *qp;

	g_rig.info->mode &= ~FI_RX_CQ_DATA;
	node = node_bind(g_rig, cq);
	EQ(g_ops->query_qp_wqs(node.ep, &sq, &rq), -FI_EOPBADSTATE);
	g_errno = EOPNOTSUPP;
	EQ(fi_enable(node.ep), -FI_EOPNOTSUPP);
	EQ(try_cq(SIZED(8), IN_HOST, &none), -FI_EOPNOTSUPP);
	g_errno = ENOMEM;
	EQ(fi_enable(node.ep), -FI_ENOMEM);
	g_errno = 0;
	node_enable(g_rig, &node);
	EQ(g_qp_init.flags, EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV);
	qp = qp_behind(node.ep);
	OK(fi_enable(node.ep));
	TRUE(qp == qp_behind(node.ep));
	query_addr(g_rig, g_ops, node);

	g_comp_mask = 1;
	EQ(g_ops->query_qp_wqs(node.ep, &sq, &rq), -FI_EOPNOTSUPP);
	EQ(g_ops->query_cq(cq, &ring), -FI_EOPNOTSUPP);
	g_comp_mask = 0;
	EQ(g_ops->query_qp_wqs(node.ep, &sq, NULL), -FI_EINVAL);
	EQ(fi_inject(node.ep, "x", 1, node.addr), -FI_EOPNOTSUPP);
	EQ(fi_recv(node.ep, g_memory, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPNOTSUPP);
	EQ(fi_inject_write(node.ep, "x", 1, node.addr, 0, 0), -FI_EOPNOTSUPP);
	EQ(fi_cancel(&node.ep->fid, NULL), -FI_EOPBADSTATE);
	EQ(fi_ep_bind(node.ep, &cq->fid, FI_SEND), -FI_EOPBADSTATE);
	OK(fi_eq_open(g_rig.fabric, &(struct fi_eq_attr){ 0 }, &eq, NULL));
	OK(fi_ep_bind(node.ep, &eq->fid, 0));

	/* One that only sends needs one queue, which it may share. */
	g_rig.info->caps = FI_MSG | FI_SEND, g_rig.info->mode |= FI_RX_CQ_DATA;
	sender = node_open_with(g_rig, cq, NULL, FI_SELECTIVE_COMPLETION);
	TRUE(qp_behind(sender.ep)->send_cq == qp->send_cq && sender.addr != node.addr);
	EQ(g_qp_init.flags, 0);

	EQ(fi_close(&g_rig.av->fid), -FI_EBUSY);
	OK(fi_close(&node.ep->fid) | fi_close(&eq->fid));
	EQ(fi_close(&cq->fid), -FI_EBUSY);
	OK(fi_close(&sender.ep->fid) | fi_close(&g_rig.av->fid));
	EQ(fi_close(&g_rig.domain->fid), -FI_EBUSY);
	OK(fi_close(&cq->fid) | fi_close(&g_rig.domain->fid) | fi_close(&g_rig.fabric->fid));
}

static void has_rings(void)
{
	start(WITH_RINGS);
	exchange();
	ordinary_objects();
	bad_queues();
	mixed_queues();
	life_of_an_endpoint();
	EQ(g_queues, 0);
}

int main(void)
{
	const char *log;

	EQ(occurrences(transcript(adapter_lacks_rings), "does not expose its rings"), 2);
	EQ(occurrences(transcript(libefa_lacks_queries), "does not expose its rings"), 2);
	log = transcript(has_rings);
	EQ(occurrences(log, "open it with cq_open_ext"), 1);
	EQ(occurrences(log, "no other kind of queue"), 4);
	EQ(occurrences(log, "only through its work queues"), 3);
	return 0;
}
