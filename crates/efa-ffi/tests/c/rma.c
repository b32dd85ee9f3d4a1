/* fi_rma(3): every call, sizes of every subprotocol, and what a target refuses. */

#include "window.h"

#define LARGEST ((2 << 20) + 3)
#define WROTE (FI_RMA | FI_WRITE)
#define READ (FI_RMA | FI_READ)

static unsigned char g_local[LARGEST + 1], g_remote[LARGEST + 1], g_back[LARGEST + 1];
static struct node a, b;
static struct window w;

static void sizes(void *local_desc, void *back_desc)
{
	static const size_t all[] = { 0, 1, 8, 4096, 9000, 65537, LARGEST };

	for (size_t i = 0; i < COUNT(all); i++) {
		size_t size = all[i];
		struct fi_cq_tagged_entry entry;

		for (size_t j = 0; j < size; j++)
			g_local[j] = j * 7 + j / 251 + i;
		memset(g_remote, 0xee, size + 1), memset(g_back, 0xdd, size + 1);
		FINISH(fi_writedata(a.ep, g_local, size, local_desc, 40 + i, b.addr, w.addr, w.key, NULL),
		       a, b, WROTE);
		entry = next(b.rx, a.tx);
		EQ(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
		EQ(entry.data, 40 + i);
		TRUE(!memcmp(g_remote, g_local, size) && g_remote[size] == 0xee);
		FINISH(fi_read(a.ep, g_back, size, back_desc, b.addr, w.addr, w.key, NULL), a, b, READ);
		TRUE(!memcmp(g_back, g_local, size) && g_back[size] == 0xdd);
	}
}

static void short_forms(void)
{
	memset(g_remote, 0, 16);
	POST(fi_write(a.ep, "ab", 2, NULL, b.addr, w.addr, w.key, CONTEXT(1)), a.tx, b.rx);
	TRUE(next(a.tx, b.rx).op_context == CONTEXT(1));
	POST(fi_inject_write(a.ep, "cd", 2, b.addr, w.addr + 2, w.key), a.tx, b.rx);
	POST(fi_inject_writedata(a.ep, "ef", 2, 7, b.addr, w.addr + 4, w.key), a.tx, b.rx);
	EQ(next(b.rx, a.tx).data, 7);
	UNTIL(!memcmp(g_remote, "abcdef", 7), a, b);
	TRUE(is_empty(a.tx) && is_empty(b.rx));
}

static void vector_forms(void)
{
	char text[] = "012345", back[7] = "";
	struct iovec out[] = { { text, 3 }, { text + 3, 3 } }, in[] = { { back, 1 }, { back + 1, 5 } };
	struct fi_rma_iov ranges[] = { { w.addr + 10, 4, w.key }, { w.addr + 8, 2, w.key } };
	struct fi_msg_rma msg = { out, NULL, 2, b.addr, ranges, 2, NULL, 9 };

	FINISH(fi_writev(a.ep, out, NULL, 2, b.addr, w.addr, w.key, NULL), a, b, WROTE);
	UNTIL(!memcmp(g_remote, "012345", 6), a, b);
	FINISH(fi_writemsg(a.ep, &msg, FI_DELIVERY_COMPLETE), a, b, WROTE);
	OK(memcmp(g_remote + 8, "450123", 6));
	TRUE(is_empty(b.rx));
	/* The C provider would hold the write until another followed. */
	FINISH(fi_writemsg(a.ep, &msg, FI_REMOTE_CQ_DATA | FI_EFA_WR_HIGH_PPS | (is_stock() ? 0 : FI_MORE)),
	       a, b, WROTE);
	EQ(next(b.rx, a.tx).data, 9);

	FINISH(fi_readv(a.ep, in, NULL, 2, b.addr, w.addr + 8, w.key, NULL), a, b, READ);
	OK(strcmp(back, "450123"));
	msg.msg_iov = in;
	FINISH(fi_readmsg(a.ep, &msg, 0), a, b, READ);
	OK(strcmp(back, "012345"));
}

static void bad_arguments(struct rig rig)
{
	struct iovec iov = { g_local, 8 };
	struct fi_rma_iov ranges[5] = { { w.addr, 7, w.key } };
	struct fi_msg_rma msg = { &iov, NULL, 1, b.addr, ranges, 1, NULL, 0 };
	size_t too_long = rig.info->tx_attr->inject_size + 1;

	EQ(fi_writemsg(a.ep, &msg, 0), -FI_EINVAL);
	EQ(fi_writemsg(a.ep, &msg, FI_COMMIT_COMPLETE), -FI_EBADFLAGS);
	CRASHES_STOCK(EQ(fi_writemsg(a.ep, NULL, 0), -FI_EINVAL));
	msg.rma_iov_count = 5;
	EQ(fi_readmsg(a.ep, &msg, 0), -FI_EINVAL);
	msg.rma_iov_count = 1, msg.rma_iov = NULL;
	CRASHES_STOCK(EQ(fi_readmsg(a.ep, &msg, 0), -FI_EINVAL));
	CRASHES_STOCK(EQ(fi_read(a.ep, NULL, 8, NULL, b.addr, w.addr, w.key, NULL), -FI_EINVAL));
	CRASHES_STOCK(EQ(fi_write(a.ep, "x", 1, NULL, 999, w.addr, w.key, NULL), -FI_EINVAL));
	EQ(fi_inject_write(a.ep, g_local, too_long, b.addr, w.addr, w.key), -FI_EMSGSIZE);
	TRUE(is_empty(a.tx));
}

static void refused_write(uint64_t addr, uint64_t key)
{
	struct iovec iov = { (char[]){ "zz" }, 2 };
	struct fi_rma_iov range = { addr, 2, key };
	struct fi_msg_rma msg = { &iov, NULL, 1, b.addr, &range, 1, CONTEXT(5), 0 };
	struct fi_cq_err_entry error;

	POST(fi_writemsg(a.ep, &msg, FI_DELIVERY_COMPLETE), a.tx, b.rx);
	error = next_error(a.tx, b.rx);
	TRUE(error.op_context == CONTEXT(5) && error.flags == WROTE && error.err == FI_EINVAL);
}

static void violations(struct rig rig)
{
	char text[] = "keep", back[4];
	struct window readable = window_open(rig, text, 4, FI_REMOTE_READ);

	refused_write(readable.addr, readable.key);
	refused_write(w.addr + LARGEST - 1, w.key);
	refused_write(w.addr - 1, w.key);
	FINISH(fi_read(a.ep, back, 4, NULL, b.addr, readable.addr, readable.key, NULL), a, b, READ);
	OK(memcmp(back, "keep", 4));
	window_close(readable);
	POST(fi_read(a.ep, back, 4, NULL, b.addr, readable.addr, readable.key, NULL), a.tx, b.rx);
	EQ(next_error(a.tx, b.rx).err, FI_EINVAL);
}

/* Nobody waits for an atomic that does not fetch, so its target is told instead. */
static void violation_raises_an_event(struct rig rig, struct fid_eq *eq, bool on_domain)
{
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_entry entry;
	uint32_t event;

	node_close(b);
	b = node_bind(rig, cq_open(rig, FI_CQ_FORMAT_TAGGED));
	if (on_domain)
		OK(fi_domain_bind(rig.domain, &eq->fid, 0));
	node_enable(rig, &b);
	/* As in upstream's fi_efa_rdm_remote_exit_early. */
	if (!on_domain)
		OK(fi_ep_bind(b.ep, &eq->fid, 0));
	b.ep->fid.context = CONTEXT(6);
	POST(fi_inject_atomic(a.ep, "x", 1, b.addr, w.addr - 1, w.key, FI_UINT8, FI_SUM), a.tx, b.rx);
	UNTIL(fi_eq_read(eq, &event, &entry, sizeof(entry), 0) == -FI_EAVAIL, a, b);
	EQ(fi_eq_readerr(eq, &error, FI_PEEK), sizeof(error));
	TRUE(error.fid == &b.ep->fid && error.context == CONTEXT(6) && error.err == FI_EINVAL);
	TRUE(strstr(fi_eq_strerror(eq, error.prov_errno, error.err_data, NULL, 0), "(peer fi_addr_efa"));

	node_close(b);
	EQ(fi_eq_readerr(eq, &error, 0), sizeof(error));
	TRUE(!error.fid && error.err == FI_EINVAL);
	EQ(fi_eq_readerr(eq, &error, 0), -FI_EAGAIN);
	b = node_open(rig);
}

int main(void)
{
	enum fi_threading models[] = { FI_THREAD_DOMAIN, FI_THREAD_SAFE };

	for (size_t i = 0; i < COUNT(models); i++) {
		struct rig rig = rig_open_at(API, FI_RMA | FI_ATOMIC, models[i]);
		struct window local = window_open(rig, g_local, LARGEST, FI_WRITE);
		struct window back = window_open(rig, g_back, LARGEST, FI_READ);
		struct fid_eq *eq;

		a = node_open(rig), b = node_open(rig);
		w = window_open(rig, g_remote, LARGEST, REMOTE);
		PART(sizes(i ? local.desc : NULL, i ? back.desc : NULL));
		PART(short_forms());
		PART(vector_forms());
		PART(bad_arguments(rig));
		PART(violations(rig));
		OK(fi_eq_open(rig.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_NONE }, &eq, NULL));
		PART(violation_raises_an_event(rig, eq, i));
		node_close(a), node_close(b);
		window_close(w), window_close(local), window_close(back);
		OK(fi_close(&rig.av->fid)), OK(fi_close(&rig.domain->fid));
		OK(fi_close(&eq->fid)), OK(fi_close(&rig.fabric->fid));
		fi_freeinfo(rig.info);
	}
	return 0;
}
