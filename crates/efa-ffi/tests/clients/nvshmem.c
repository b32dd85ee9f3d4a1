/*
 * NVSHMEM's libfabric transport (2d7d25f): puts and gets on a heap in GPU memory, which a counter
 * says are complete. Atomics and signals are messages, and an empty write acknowledges each.
 */

#include "replay.h"

enum { ENDPOINTS = 2, ELEMENT = 128, MESSAGE_LEN = 56, IN = MAX_LEN + PAGE, ACK = 1 << 28 };

static struct memory g_heap, g_messages, g_ack;
static struct region g_heap_mr, g_messages_mr, g_ack_mr;
static size_t g_depth;
static struct endpoint { struct rail rail; struct fid_cntr *cntr; uint64_t posted; struct op *recvs; } g_eps[ENDPOINTS];

/* The first element is for sending. */
static size_t element_offset(struct endpoint *ep, size_t index)
{
	return (1 + (ep - g_eps) * g_depth + index) * ELEMENT;
}

static void element_post(struct endpoint *ep, size_t index)
{
	OK(fi_recv(ep->rail.ep, g_messages.at + element_offset(ep, index), MESSAGE_LEN, g_messages_mr.desc,
		   FI_ADDR_UNSPEC, &ep->recvs[index]));
}

static void quiet(struct endpoint *ep, struct op *last, uint64_t kind)
{
	ep->posted++;
	WAIT(fi_cntr_read(ep->cntr) == ep->posted, progress);
	EQ(fi_cntr_readerr(ep->cntr), 0);
	ENDS(last, kind);
}

static void put_and_get(struct endpoint *ep, size_t len)
{
	struct rail rail = ep->rail;
	struct op op = { 0 };

	fill(g_heap, 0, len, len);
	START(fi_write(rail.ep, g_heap.at, len, g_heap_mr.desc, rail.peer, g_heap_mr.peer_addr + IN, g_heap_mr.peer_key, &op));
	quiet(ep, &op, FI_WRITE);
	barrier(progress);
	TRUE(take(g_heap, IN, len, len));
	START(fi_read(rail.ep, g_heap.at + IN, len, g_heap_mr.desc, rail.peer, g_heap_mr.peer_addr, g_heap_mr.peer_key, &op));
	quiet(ep, &op, FI_READ);
	TRUE(take(g_heap, IN, len, len));
	barrier(progress);
}

/* A single value is put from the memory for messages, which is not registered for writes. */
static void put_value(struct endpoint *ep)
{
	struct op op = { 0 };

	fill(g_messages, 0, 8, 1);
	START(fi_write(ep->rail.ep, g_messages.at, 8, g_messages_mr.desc, ep->rail.peer, g_heap_mr.peer_addr + IN,
		       g_heap_mr.peer_key, &op));
	quiet(ep, &op, FI_WRITE);
	barrier(progress);
	TRUE(take(g_heap, IN, 8, 1));
	barrier(progress);
}

/* The target pairs the write with the message by their source. */
static void put_with_signal(struct endpoint *ep, size_t len)
{
	struct rail rail = ep->rail;
	struct op op = { 0 };
	size_t index;

	fill(g_heap, 0, len, 2), fill(g_messages, 0, MESSAGE_LEN, 3);
	START(fi_writedata(rail.ep, g_heap.at, len, g_heap_mr.desc, 7, rail.peer, g_heap_mr.peer_addr + IN,
			   g_heap_mr.peer_key, &op));
	quiet(ep, &op, FI_WRITE);
	START(fi_send(rail.ep, g_messages.at, MESSAGE_LEN, g_messages_mr.desc, rail.peer, &op));
	quiet(ep, &op, FI_SEND);
	EQ(written(7).from, rail.peer);
	index = received(ep->recvs, g_depth);
	EQ(ep->recvs[index].from, rail.peer);
	TRUE(take(g_heap, IN, len, 2) && take(g_messages, element_offset(ep, index), MESSAGE_LEN, 3));
	element_post(ep, index);
	START(fi_writedata(rail.ep, g_messages.at, 0, g_messages_mr.desc, ACK, rail.peer, g_ack_mr.peer_addr,
			   g_ack_mr.peer_key, &op));
	quiet(ep, &op, FI_WRITE);
	EQ(written(ACK).from, rail.peer);
}

static void traffic(void)
{
	static const size_t lens[] = { 1, 4 * KIB, 9000, MAX_LEN };

	EACH(i, ENDPOINTS) {
		put_value(&g_eps[i]);
		EACH(j, COUNT(lens))
			put_and_get(&g_eps[i], lens[j]), put_with_signal(&g_eps[i], lens[j]);
	}
}

static struct fi_info *offer(void)
{
	struct fi_info *info, *hints = hints_of(FI_RMA | FI_HMEM | FI_MSG | FI_SOURCE, FI_CONTEXT2, GPU_MR_MODE, FI_THREAD_SAFE);
	/* The version that older headers link to would copy the hints, which an empty NIC does not survive. */
	typeof(fi_getinfo) *getinfo = dlsym(RTLD_DEFAULT, "fi_getinfo");

	hints->nic = &(struct fid_nic){ 0 };
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	OK(setenv("FI_EFA_USE_DEVICE_RDMA", "1", false));
	OK(getinfo(FI_VERSION(1, 5), NULL, NULL, 0, hints, &info));
	TRUE(info->nic && info->tx_attr && info->domain_attr->mr_mode & FI_MR_PROV_KEY);
	OK(strcmp(info->fabric_attr->name, "efa-direct"));
	return fi_dupinfo(info);
}

static void endpoint_open(struct endpoint *ep, struct rig rig)
{
	struct rail *rail = &ep->rail;

	OK(fi_av_open(rig.domain, &(struct fi_av_attr){ .type = FI_AV_TABLE, .count = 4, .ep_per_node = 2 }, &rail->av, NULL));
	OK(fi_endpoint(rig.domain, rig.info, &rail->ep, NULL));
	forbid_cuda_calls(rail->ep);
	rail->cq = polled_cq_open(rig, FI_CQ_FORMAT_DATA, 32768);
	ep->cntr = cntr_open(rig, FI_WAIT_UNSPEC);
	OK(fi_ep_bind(rail->ep, &rail->av->fid, 0));
	OK(fi_ep_bind(rail->ep, &rail->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_ep_bind(rail->ep, &ep->cntr->fid, FI_READ | FI_WRITE | FI_SEND));
	OK(fi_enable(rail->ep));
	TRUE(ep->recvs = calloc(g_depth, sizeof(struct op)));
	EACH(i, g_depth)
		element_post(ep, i);
	rail_join(rail);
}

static void replay(void)
{
	struct rig rig = domain_open(offer());

	g_depth = rig.info->rx_attr->size;
	g_messages = host_alloc(element_offset(g_eps + ENDPOINTS, 0));
	g_messages_mr = region_open_plain(rig, g_messages, FI_SEND | FI_RECV);
	/* The endpoints lose FI_HMEM, and use GPU memory all the same. */
	rig.info->caps = FI_RMA | FI_MSG | FI_SOURCE, rig.info->mode = FI_CONTEXT2;
	rig.info->ep_attr->tx_ctx_cnt = rig.info->tx_attr->mode = rig.info->rx_attr->mode = 0;
	rig.info->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	EACH(i, ENDPOINTS)
		endpoint_open(&g_eps[i], rig);
	/* Nothing says that this is GPU memory, so only the kernel's peer memory can register it. */
	g_ack = gpu_alloc(PAGE), g_ack.len = sizeof(int);
	g_ack_mr = region_open_plain(rig, g_ack, FI_REMOTE_WRITE);
	g_heap_mr = region_open(rig, g_heap = gpu_alloc(2 * IN), RMA_ACCESS, BY_ADDRESS);
	WITHOUT_CUDA_CALLS(traffic());
	region_close(g_heap_mr);
	EACH(i, ENDPOINTS) {
		rail_close(g_eps[i].rail);
		OK(fi_close(&g_eps[i].cntr->fid));
	}
	region_close(g_ack_mr), region_close(g_messages_mr), domain_close(rig);
}

int main(int argc, char **argv)
{
	return replay_run(argc, argv, replay);
}
