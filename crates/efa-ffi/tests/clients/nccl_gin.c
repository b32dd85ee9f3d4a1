/*
 * NCCL's plug-in with GIN, whose proxy thread makes the puts, gets and signals that kernels ask for.
 * Its endpoint is in the domain of the protocol RDMA, and a peer's write takes one of its receives.
 */

#include "nccl.h"

enum { BUFFERS = 2048, BUFFER_LEN = 64, SIGNAL_LEN = 40, PUTS = 8, SLOT = 256 * KIB + PAGE };

static struct rail g_rail;
static struct memory g_out, g_in, g_host;
static struct region g_out_mr, g_in_mr, g_host_mr;
static struct op g_recvs[BUFFERS];

static void buffer_post(size_t index)
{
	START(fi_recv(g_rail.ep, g_host.at + index * BUFFER_LEN, BUFFER_LEN, g_host_mr.desc, FI_ADDR_UNSPEC, &g_recvs[index]));
}

/* The puts wait for the doorbell of the signal that follows them. */
static void put_and_signal(size_t len)
{
	struct op puts[PUTS] = { 0 }, signal = { 0 };
	struct iovec iov = { g_host.at + BUFFERS * BUFFER_LEN, SIGNAL_LEN };
	size_t index;

	EACH(i, PUTS) {
		fill(g_out, i * SLOT, len, len + i);
		writemsg_start(g_rail, (struct iovec){ g_out.at + i * SLOT, len }, g_out_mr.desc, g_in_mr, i * SLOT, i,
			       &puts[i], FI_REMOTE_CQ_DATA | FI_MORE);
	}
	fill(g_host, BUFFERS * BUFFER_LEN, SIGNAL_LEN, len);
	START(fi_sendmsg(g_rail.ep, &(struct fi_msg){ &iov, &g_host_mr.desc, 1, g_rail.peer, &signal, 0 }, 0));
	ENDS(&signal, FI_SEND);
	EACH(i, PUTS) {
		struct op write = written(i);

		ENDS(&puts[i], FI_WRITE);
		EQ(write.from, g_rail.peer);
		TRUE(take(g_in, i * SLOT, len, len + i));
		TRUE((index = (struct op *)write.entry.op_context - g_recvs) < BUFFERS);
		buffer_post(index);
	}
	index = received(g_recvs, BUFFERS);
	EQ(g_recvs[index].from, g_rail.peer);
	TRUE(take(g_host, index * BUFFER_LEN, SIGNAL_LEN, len));
	buffer_post(index);
}

/* Of what the peer has last put. */
static void get(size_t len)
{
	struct op read = { 0 };

	START(fi_read(g_rail.ep, g_in.at, len, g_in_mr.desc, g_rail.peer, g_out_mr.peer_addr, g_out_mr.peer_key, &read));
	ENDS(&read, FI_READ);
	TRUE(take(g_in, 0, len, len));
	barrier(progress);
}

static void traffic(void)
{
	static const size_t lens[] = { 1, 32, 4 * KIB, 256 * KIB };

	EACH(i, COUNT(lens))
		put_and_signal(lens[i]), get(lens[i]);
}

static void replay(void)
{
	struct fi_info *hints = rdma_hints(FI_SOURCE, FI_RX_CQ_DATA, 0);
	struct rig rig;

	rdma_domains_open(&rig, 1);
	hints->domain_attr->name = strdup(rig.info->domain_attr->name);
	hints->fabric_attr->name = strdup(rig.info->fabric_attr->name);
	rig.info = offers_for(rdma_api(), hints, "efa-direct");
	TRUE(!rig.info->next && rig.info->mode & FI_RX_CQ_DATA && rig.info->domain_attr->cq_data_size >= 4);
	g_rail = nccl_rail_open(rig, polled_cq_open(rig, FI_CQ_FORMAT_DATA, CQ_SIZE), true);
	/* Messages too go from and to memory that is registered only for RMA. */
	g_host_mr = region_open(rig, g_host = host_alloc(BUFFERS * BUFFER_LEN + PAGE), RMA_ACCESS, BY_ADDRESS);
	g_out_mr = region_open(rig, g_out = gpu_alloc(PUTS * SLOT), RMA_ACCESS, BY_DMABUF);
	g_in_mr = region_open(rig, g_in = gpu_alloc(PUTS * SLOT), RMA_ACCESS, BY_DMABUF);
	EACH(i, BUFFERS)
		buffer_post(i);
	WITHOUT_CUDA_CALLS(traffic());
	region_close(g_in_mr), region_close(g_out_mr);
	rail_close(g_rail), region_close(g_host_mr), domain_close(rig);
}

int main(int argc, char **argv)
{
	return replay_run(argc, argv, replay);
}
