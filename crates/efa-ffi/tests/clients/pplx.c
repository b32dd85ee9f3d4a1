/*
 * pplx-garden (2446003): writes of many pages of GPU memory, which the target counts by their data,
 * writes of data alone, and messages in host memory. All writes of a transfer have one context.
 */

#include "replay.h"

#define LOCAL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE)

enum { PAGES = 96, STRIDE = 36 * KIB, MESSAGE_LEN = 1500, COUNTED = 0x7fffffff };

static struct rail g_rail;
static struct memory g_out, g_in, g_host;
static struct region g_out_mr, g_in_mr, g_host_mr;

static void message(void)
{
	struct op send = { 0 }, recv = { 0 };
	struct iovec iov = { g_host.at, MESSAGE_LEN };

	recvmsg_start(g_rail.ep, g_host.at + PAGE, PAGE, g_host_mr.desc, &recv, 0);
	fill(g_host, 0, MESSAGE_LEN, 0);
	START(fi_sendmsg(g_rail.ep, &(struct fi_msg){ &iov, &g_host_mr.desc, 1, g_rail.peer, &send, 0 }, 0));
	ENDS(&send, FI_SEND);
	ENDS(&recv, FI_RECV);
	TRUE(recv.entry.len == MESSAGE_LEN && take(g_host, PAGE, MESSAGE_LEN, 0));
}

static void pages(size_t len)
{
	struct op transfer = { .shares = PAGES - 1 };

	EACH(i, PAGES) {
		fill(g_out, i * STRIDE, len, len + i);
		writemsg_start(g_rail, (struct iovec){ g_out.at + i * STRIDE, len }, g_out_mr.desc, g_in_mr,
			       (PAGES - 1 - i) * STRIDE, COUNTED, &transfer, FI_REMOTE_CQ_DATA);
	}
	EACH(i, PAGES)
		written(COUNTED);
	EACH(i, PAGES)
		TRUE(take(g_in, (PAGES - 1 - i) * STRIDE, len, len + i));
	ENDS(&transfer, FI_WRITE);
	barrier(progress);
}

static void data_alone(void)
{
	struct fi_rma_iov range = { g_in_mr.peer_addr, 0, g_in_mr.peer_key };
	struct op op = { 0 };

	START(fi_writemsg(g_rail.ep, &(struct fi_msg_rma){ NULL, NULL, 0, g_rail.peer, &range, 1, &op, 5 }, FI_REMOTE_CQ_DATA));
	ENDS(&op, FI_WRITE);
	written(5);
}

static void traffic(void)
{
	/* The first write is also the first contact. */
	pages(1), data_alone(), message(), pages(PAGE), pages(32 * KIB);
}

static void replay(void)
{
	struct fi_info *hints = hints_of(FI_MSG | FI_RMA | FI_HMEM | BOTH_COMMS, 0, GPU_MR_MODE, FI_THREAD_DOMAIN);
	struct rig rig;

	hints->fabric_attr->prov_name = strdup("efa");
	rig = domain_open(fi_dupinfo(offers_for(FI_VERSION(1, 22), hints, "efa")));
	TRUE(rig.info->nic->link_attr->speed);
	g_rail.cq = polled_cq_open(rig, FI_CQ_FORMAT_DATA, 0);
	OK(fi_av_open(rig.domain, &(struct fi_av_attr){ 0 }, &g_rail.av, NULL));
	rail_bind(&g_rail, rig);
	OK(set_flag(g_rail.ep, FI_OPT_SHARED_MEMORY_PERMITTED, false));
	forbid_cuda_calls(g_rail.ep);
	OK(fi_enable(g_rail.ep));
	rail_join(&g_rail);
	g_host_mr = region_open(rig, g_host = host_alloc(2 * PAGE), LOCAL_ACCESS, BY_ADDRESS);
	g_out_mr = region_open(rig, g_out = gpu_alloc(PAGES * STRIDE), LOCAL_ACCESS, BY_DMABUF);
	g_in_mr = region_open(rig, g_in = gpu_alloc(PAGES * STRIDE), LOCAL_ACCESS | REMOTE, BY_DMABUF);
	WITHOUT_CUDA_CALLS(traffic());
	region_close(g_in_mr), region_close(g_out_mr), region_close(g_host_mr);
	rail_close(g_rail), domain_close(rig);
}

int main(int argc, char **argv)
{
	return replay_run(argc, argv, replay);
}
