/*
 * NCCL's plug-in with the protocol RDMA. A receiver writes a notice into the sender's mailbox, and
 * the sender writes a stripe on each rail. Short messages go at once, as a header in host memory and
 * a payload on the GPU, into buffers from which the receiver reads them into its GPU.
 */

#include "nccl.h"

#define ACCESS (FI_SEND | FI_RECV | RMA_ACCESS)

enum { HEADER_LEN = 8, BUFFERS = 64, NOTICE_LEN = 64, LINE = 64, STRIPE = MAX_LEN + PAGE };
/* The parts of `g_host`. */
enum { HEADER = 0, NOTICE = KIB, MAILBOX = 2 * KIB, FLUSHED = 3 * KIB, EAGER = PAGE };

static struct memory g_out, g_in, g_host;
static struct path {
	struct rail data, control;
	struct region out, in, host;
	struct op recvs[BUFFERS];
} g_paths[RAILS];

static size_t buffer_offset(struct path *path, size_t index)
{
	/* With room for the byte that `take` looks at. */
	return EAGER + ((path - g_paths) * BUFFERS + index) * (EAGER_LEN + 128);
}

static void buffer_post(struct path *path, size_t index, uint64_t flags)
{
	recvmsg_start(path->data.ep, g_host.at + buffer_offset(path, index), EAGER_LEN, path->host.desc,
		      &path->recvs[index], flags);
}

static void eager(struct path *path, size_t len)
{
	struct iovec iov[] = { { g_host.at + HEADER, HEADER_LEN }, { g_out.at, len } };
	struct op send = { 0 }, copy = { 0 };
	struct fi_msg msg = { iov, (void *[]){ path->host.desc, path->out.desc }, 2, path->data.peer, &send, len };
	size_t index, offset;

	fill(g_host, HEADER, HEADER_LEN, 1), fill(g_out, 0, len, len);
	START(fi_sendmsg(path->data.ep, &msg, FI_REMOTE_CQ_DATA));
	ENDS(&send, FI_SEND);
	offset = buffer_offset(path, index = received(path->recvs, BUFFERS));
	TRUE(path->recvs[index].entry.flags & FI_REMOTE_CQ_DATA);
	EQ(path->recvs[index].entry.data, len);
	EQ(path->recvs[index].entry.len, HEADER_LEN + len);
	OK(memcmp(g_host.view + offset, noise(!g_rank, 1), HEADER_LEN));
	if (len) {
		START(fi_read(path->data.ep, g_in.at, len, path->in.desc, path->data.self,
			      (uintptr_t)g_host.at + offset + HEADER_LEN, path->host.key, &copy));
		ENDS(&copy, FI_READ);
	}
	TRUE(take(g_in, 0, len, len));
	buffer_post(path, index, 0);
	barrier(progress);
}

static void flush(struct path *path, size_t offset)
{
	struct op read = { 0 };

	START(fi_read(path->data.ep, g_host.at + FLUSHED, LINE, path->host.desc, path->data.self,
		      (uintptr_t)g_in.at + offset, path->in.key, &read));
	ENDS(&read, FI_READ);
	OK(memcmp(g_host.view + FLUSHED, g_in.view + offset, LINE));
}

static void striped(struct path *notifier, size_t len)
{
	struct op notice = { 0 }, writes[RAILS] = { 0 };

	fill(g_host, NOTICE, NOTICE_LEN, len);
	START(fi_write(notifier->control.ep, g_host.at + NOTICE, NOTICE_LEN, notifier->host.desc, notifier->control.peer,
		       notifier->host.peer_addr + MAILBOX, notifier->host.peer_key, &notice));
	ENDS(&notice, FI_WRITE);
	WAIT(!memcmp(g_host.view + MAILBOX, noise(!g_rank, len), NOTICE_LEN), progress);
	EACH(i, RAILS) {
		struct path *path = &g_paths[i];

		fill(g_out, i * STRIPE, len, len + i);
		START(fi_writedata(path->data.ep, g_out.at + i * STRIPE, len, path->out.desc, 0xf0000000 + i,
				   path->data.peer, path->in.peer_addr + i * STRIPE, path->in.peer_key, &writes[i]));
	}
	EACH(i, RAILS) {
		ENDS(&writes[i], FI_WRITE);
		EQ(written(0xf0000000 + i).entry.len, len);
		flush(&g_paths[i], i * STRIPE);
		TRUE(take(g_in, i * STRIPE, len, len + i));
	}
}

static void traffic(void)
{
	static const size_t short_lens[] = { 0, 1, 24, 25, 1000, EAGER_LEN - HEADER_LEN };
	static const size_t lens[] = { 0, 4, 128, EAGER_LEN + 1, 128 * KIB, MAX_LEN };

	EACH(i, RAILS * COUNT(short_lens))
		eager(&g_paths[i % RAILS], short_lens[i / RAILS]);
	EACH(i, COUNT(lens))
		striped(&g_paths[i % RAILS], lens[i]);
}

static void path_open(struct path *path, struct rig rig)
{
	struct fid_cq *cq = polled_cq_open(rig, FI_CQ_FORMAT_DATA, CQ_SIZE);
	struct rig urgent = rig;
	struct fi_efa_feature_ops *features;
	size_t inject_len, len = sizeof(inject_len);

	/* Without this the plug-in sends nothing eagerly. */
	OK(fi_open_ops(&rig.fabric->fid, FI_EFA_FEATURE_OPS, 0, (void **)&features, NULL));
	TRUE(features->query("mixed_hmem_iov"));
	path->data = nccl_rail_open(rig, cq, true);
	urgent.info = fi_dupinfo(rig.info), urgent.info->tx_attr->tclass = FI_TC_LOW_LATENCY;
	path->control = nccl_rail_open(urgent, cq, true), path->control.cq = NULL;
	fi_freeinfo(urgent.info);
	OK(fi_getopt(&path->data.ep->fid, FI_OPT_ENDPOINT, FI_OPT_INJECT_RMA_SIZE, &inject_len, &len));
	path->host = region_open(rig, g_host, ACCESS, BY_ADDRESS);
	path->out = region_open(rig, g_out, ACCESS, BY_DMABUF);
	path->in = region_open(rig, g_in, ACCESS, BY_DMABUF);
	EACH(i, BUFFERS)
		buffer_post(path, i, i + 1 < BUFFERS ? FI_MORE : 0);
}

static void replay(void)
{
	struct rig rigs[RAILS];

	rdma_domains_open(rigs, RAILS);
	g_host = host_alloc(buffer_offset(g_paths + RAILS, 0));
	g_out = gpu_alloc(RAILS * STRIPE), g_in = gpu_alloc(RAILS * STRIPE);
	EACH(i, RAILS)
		path_open(&g_paths[i], rigs[i]);
	WITHOUT_CUDA_CALLS(traffic());
	EACH(i, RAILS) {
		region_close(g_paths[i].in), region_close(g_paths[i].out);
		rail_close(g_paths[i].control), rail_close(g_paths[i].data);
		region_close(g_paths[i].host), domain_close(rigs[i]);
	}
}

int main(int argc, char **argv)
{
	return replay_run(argc, argv, replay);
}
