/*
 * NIXL's LIBFABRIC backend (8770b655a) with GPU memory, which it registers only for remote access and
 * uses locally too. It permits CUDA calls, but the adapter needs none.
 */

#include "replay.h"

enum { BUFFERS = 1024, BUFFER_LEN = 8 * KIB, NOTE_LEN = 200, PAGES = 16, STRIDE = 260 * KIB };

static struct rail g_rail;
static struct memory g_out, g_in, g_host;
static struct region g_out_mr, g_in_mr, g_host_mr;
static struct op g_recvs[BUFFERS];

static void buffer_post(size_t index)
{
	recvmsg_start(g_rail.ep, g_host.at + index * BUFFER_LEN, BUFFER_LEN, g_host_mr.desc, &g_recvs[index], 0);
}

static void notify(uint32_t data)
{
	struct op send = { 0 };
	size_t index;

	fill(g_host, BUFFERS * BUFFER_LEN, NOTE_LEN, data);
	START(fi_senddata(g_rail.ep, g_host.at + BUFFERS * BUFFER_LEN, NOTE_LEN, g_host_mr.desc, data, g_rail.peer, &send));
	ENDS(&send, FI_SEND);
	index = received(g_recvs, BUFFERS);
	EQ(g_recvs[index].entry.data, data);
	TRUE(take(g_host, index * BUFFER_LEN, NOTE_LEN, data));
	buffer_post(index);
}

static void write_and_read(size_t len)
{
	struct op ops[PAGES] = { 0 };

	EACH(i, PAGES) {
		fill(g_out, i * STRIDE, len, len + i);
		writemsg_start(g_rail, (struct iovec){ g_out.at + i * STRIDE, len }, g_out_mr.desc, g_in_mr, i * STRIDE, i,
			       &ops[i], FI_REMOTE_CQ_DATA | (i + 1 < PAGES ? FI_MORE : 0));
	}
	EACH(i, PAGES) {
		written(i);
		TRUE(take(g_in, i * STRIDE, len, len + i));
		ENDS(&ops[i], FI_WRITE);
	}
	notify(len);
	EACH(i, PAGES)
		START(fi_read(g_rail.ep, g_in.at + i * STRIDE, len, g_in_mr.desc, g_rail.peer,
			      g_out_mr.peer_addr + i * STRIDE, g_out_mr.peer_key, &ops[i]));
	EACH(i, PAGES) {
		ENDS(&ops[i], FI_READ);
		TRUE(take(g_in, i * STRIDE, len, len + i));
	}
	notify(len + 1);
}

static void traffic(void)
{
	write_and_read(256 * KIB), write_and_read(1), write_and_read(9000);
}

/* The domains are listed first, with every mode of registration allowed. */
static struct fi_info *offer(void)
{
	struct fi_info *all = offers_for(FI_VERSION(1, 18), hints_of(FI_MSG | FI_RMA | BOTH_COMMS, FI_CONTEXT, ~3, 0), "efa");
	struct fi_info *hints = hints_of(FI_MSG | FI_RMA | FI_HMEM | BOTH_COMMS, FI_CONTEXT, GPU_MR_MODE, FI_THREAD_COMPLETION);

	hints->domain_attr->mr_key_size = 2, hints->domain_attr->name = strdup(all->domain_attr->name);
	fi_freeinfo(all);
	return offers_for(FI_VERSION(1, 18), hints, "efa");
}

static void replay(void)
{
	struct rig rig = domain_open(offer());
	size_t for_ever = 7;

	g_rail.cq = polled_cq_open(rig, FI_CQ_FORMAT_DATA, 12288);
	OK(fi_av_open(rig.domain, &(struct fi_av_attr){ 0 }, &g_rail.av, NULL));
	rail_bind(&g_rail, rig);
	OK(set_flag(g_rail.ep, FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV, false));
	OK(fi_setopt(&g_rail.ep->fid, FI_OPT_ENDPOINT, FI_OPT_EFA_RNR_RETRY, &for_ever, sizeof(for_ever)));
	OK(fi_enable(g_rail.ep));
	g_host_mr = region_open_plain(rig, g_host = host_alloc((BUFFERS + 1) * BUFFER_LEN), FI_SEND | FI_RECV);
	EACH(i, BUFFERS)
		buffer_post(i);
	rail_join(&g_rail);
	g_out_mr = region_open(rig, g_out = gpu_alloc(PAGES * STRIDE), REMOTE, BY_ADDRESS);
	g_in_mr = region_open(rig, g_in = gpu_alloc(PAGES * STRIDE), REMOTE, BY_ADDRESS);
	WITHOUT_CUDA_CALLS(traffic());
	region_close(g_in_mr), region_close(g_out_mr);
	rail_close(g_rail), region_close(g_host_mr), domain_close(rig);
}

int main(int argc, char **argv)
{
	return replay_run(argc, argv, replay);
}
