/* Completion queues: formats, error entries, and the ways to bind them. */

#include "rig.h"

#define ANY FI_ADDR_UNSPEC

/* Two entries lie back to back, each a prefix of the tagged one, and nothing follows them. */
static void format(struct rig rig, enum fi_cq_format format, size_t size)
{
	struct fid_cq *cq = cq_open(rig, format);
	struct node a = node_open(rig), b = node_open_with(rig, cq, cq, 0);
	uint64_t entries[16], untouched;
	char buf[2][8];

	memset(entries, 0xee, sizeof(entries));
	untouched = entries[0];
	for (int i = 0; i < 2; i++) {
		OK(fi_trecv(b.ep, buf[i], 8, NULL, ANY, 5 + i, 0, CONTEXT(1 + i)));
		POST(fi_tinjectdata(a.ep, "abc", 3, 7, b.addr, 5 + i), a.tx, cq);
	}
	for (ssize_t got = 0, rc; got < 2; got += rc == -FI_EAGAIN ? 0 : rc) {
		drive(a.tx);
		rc = fi_cq_read(cq, (char *)entries + got * size, 2 - got);
		TRUE(rc > 0 || rc == -FI_EAGAIN);
	}
	for (int i = 0; i < 2; i++) {
		struct fi_cq_tagged_entry want = {
			CONTEXT(1 + i), FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, 3, buf[i], 7, 5 + i,
		};

		OK(memcmp((char *)entries + i * size, &want, size));
	}
	EQ(entries[2 * size / 8], untouched);
	node_close(a), node_close(b);
}

static void truncate_one(struct node a, struct node b)
{
	static char buf[4];
	struct fi_cq_tagged_entry entry;

	OK(fi_trecv(b.ep, buf, 4, NULL, ANY, 9, 0, CONTEXT(1)));
	POST(fi_tinject(a.ep, "0123456789", 10, b.addr, 9), a.tx, b.rx);
	EQ(await(b.rx, a.tx, &entry, NULL), -FI_EAVAIL);
	OK(memcmp(buf, "0123", 4));
}

static void error_entries(struct rig rig)
{
	struct node a = node_open(rig), b = node_open(rig);
	struct fi_cq_err_entry error = { 0 };
	char text[8], *const wild = (char *)8;

	EQ(fi_cq_readerr(b.rx, &error, 0), -FI_EAGAIN);
	/* The second time round, the entry still points to the provider's buffer. */
	for (int i = 0; i < 2; i++) {
		truncate_one(a, b);
		EQ(fi_cq_readerr(b.rx, &error, 0), 1);
		TRUE(error.err == FI_ETRUNC && error.len == 4 && error.olen == 6 && error.tag == 9);
		TRUE(error.op_context == CONTEXT(1) && error.flags == (FI_RECV | FI_TAGGED));
		TRUE(strstr(fi_cq_strerror(b.rx, error.prov_errno, error.err_data, NULL, 0), "6 bytes"));
	}
	TRUE(fi_cq_strerror(b.rx, error.prov_errno, error.err_data, text, sizeof(text)) == text);
	OK(strcmp(text, "the mes"));
	TRUE(strstr(fi_cq_strerror(b.rx, 15, NULL, NULL, 0), "security group"));

	/* The C provider has no text for these, and its own tests pass an uninitialised entry. */
	truncate_one(a, b);
	OK(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){ .addr = ANY, .context = CONTEXT(2) }, FI_PEEK));
	OK(fi_trecv(b.ep, text, sizeof(text), NULL, ANY, 0, 0, CONTEXT(3)));
	OK(fi_cancel(&b.ep->fid, CONTEXT(3)));
	for (int i = 0; i < 3; i++) {
		error = (struct fi_cq_err_entry){ .err_data = wild, .err_data_size = 8 };
		EQ(fi_cq_readerr(b.rx, &error, 0), 1);
		EQ(error.err, ((int[]){ FI_ETRUNC, FI_ENOMSG, FI_ECANCELED })[i]);
		TRUE(error.err_data == wild && error.err_data_size == 0);
	}
	TRUE(is_empty(b.rx));
	node_close(a), node_close(b);
}

/* API 1.20 added `src_addr` after the 80 bytes that older callers have. */
static void error_entry_size(uint32_t api)
{
	struct rig rig = rig_open_at(api, FI_TAGGED | FI_SOURCE, FI_THREAD_DOMAIN);
	struct node a = node_open(rig), b = node_open(rig);
	union { struct fi_cq_err_entry entry; uint64_t words[11]; } error = { .words[10] = 77 };

	truncate_one(a, b);
	EQ(fi_cq_readerr(b.rx, &error.entry, 0), 1);
	EQ(error.words[10], api >= FI_VERSION(1, 20) ? a.addr : 77);
	node_close(a), node_close(b);
	rig_close(rig);
}

static void split_queues(struct rig rig)
{
	struct fid_cq *tx = cq_open(rig, FI_CQ_FORMAT_TAGGED), *rx = cq_open(rig, FI_CQ_FORMAT_TAGGED);
	struct node node = node_open_with(rig, tx, rx, 0);

	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, CONTEXT(2)));
	POST(fi_send(node.ep, NULL, 0, NULL, node.addr, CONTEXT(1)), tx, NULL);
	TRUE(next(rx, NULL).op_context == CONTEXT(2) && is_empty(rx));
	TRUE(next(tx, NULL).op_context == CONTEXT(1) && is_empty(tx));
	node_close(node);
}

static void shared_queue_outlives_an_endpoint(struct rig rig)
{
	struct node a = node_open(rig), b = node_open_with(rig, a.tx, a.rx, 0);

	OK(fi_recv(b.ep, NULL, 0, NULL, ANY, CONTEXT(2)));
	POST(fi_inject(a.ep, NULL, 0, b.addr), a.tx, NULL);
	TRUE(next(a.rx, NULL).op_context == CONTEXT(2));

	OK(fi_recv(b.ep, NULL, 0, NULL, ANY, CONTEXT(3)));
	OK(fi_cancel(&b.ep->fid, CONTEXT(3)));
	OK(fi_close(&b.ep->fid));
	TRUE(next_error(a.rx, NULL).op_context == CONTEXT(3) && is_empty(a.rx));
	node_close(a);
}

static void selective_completion(struct rig rig)
{
	struct fid_cq *cq = cq_open(rig, FI_CQ_FORMAT_TAGGED);
	struct node a = node_open_with(rig, cq, cq, FI_SELECTIVE_COMPLETION), b = node_open(rig);
	struct fi_msg msg = { .addr = b.addr, .context = CONTEXT(2) };
	char buf[2] = "";

	POST(fi_send(a.ep, "x", 1, NULL, b.addr, CONTEXT(1)), cq, b.rx);
	POST(fi_sendmsg(a.ep, &msg, FI_COMPLETION), cq, b.rx);
	TRUE(next(cq, b.rx).op_context == CONTEXT(2));

	/* A receive that asks for no completion still reports its failure. */
	OK(fi_recv(a.ep, &buf[0], 1, NULL, ANY, CONTEXT(3)));
	OK(fi_recv(a.ep, &buf[1], 1, NULL, ANY, CONTEXT(4)));
	POST(fi_inject(b.ep, "y", 1, a.addr), cq, b.tx);
	POST(fi_inject(b.ep, "zz", 2, a.addr), cq, b.tx);
	TRUE(next_error(cq, b.tx).op_context == CONTEXT(4) && buf[0] == 'y' && is_empty(cq));
	node_close(a), node_close(b);
}

static void one_direction(void)
{
	struct rig rig = rig_open_at(API, FI_MSG | FI_SEND, FI_THREAD_DOMAIN);
	struct node node = node_open_with(rig, cq_open(rig, FI_CQ_FORMAT_TAGGED), NULL, 0);

	EQ(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL), -FI_EOPNOTSUPP);
	POST(fi_send(node.ep, "x", 1, NULL, node.addr, CONTEXT(1)), node.tx, NULL);
	TRUE(next(node.tx, NULL).op_context == CONTEXT(1));
	node_close(node);
	rig_close(rig);
}

static void blocking_reads(struct rig rig)
{
	struct fi_cq_attr attr = { .wait_obj = FI_WAIT_NONE };
	struct fid_cq *cq = cq_open(rig, FI_CQ_FORMAT_CONTEXT);
	struct fi_cq_entry entry;

	EQ(fi_cq_sread(cq, &entry, 1, NULL, 2), -FI_EAGAIN);
	OK(fi_cq_signal(cq));
	EQ(fi_cq_sread(cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	OK(fi_close(&cq->fid));

	OK(fi_cq_open(rig.domain, &attr, &cq, NULL));
	EQ(attr.format, FI_CQ_FORMAT_CONTEXT);
	EQ(fi_cq_sread(cq, &entry, 1, NULL, -1), -FI_ENOSYS);
	OK(fi_close(&cq->fid));
}

/* A read with no room takes nothing, and says whether there is something. */
static void reads_of_no_entries(struct rig rig)
{
	struct node a = node_open(rig), b = node_open(rig);
	struct fi_cq_tagged_entry entry;
	char buf[4];

	EQ(fi_cq_read(b.rx, NULL, 0), -FI_EAGAIN);
	OK(fi_trecv(b.ep, buf, 4, NULL, ANY, 9, 0, CONTEXT(1)));
	POST(fi_tinject(a.ep, "abc", 4, b.addr, 9), a.tx, b.rx);
	EQ(fi_cq_sread(b.rx, NULL, 0, NULL, 20000), 0);
	EQ(fi_cq_read(b.rx, NULL, 0), 0);
	EQ(fi_cq_read(b.rx, &entry, 1), 1);
	TRUE(entry.op_context == CONTEXT(1) && is_empty(b.rx));
	node_close(a), node_close(b);
}

int main(void)
{
	enum fi_threading models[] = { FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_SAFE };

	for (size_t i = 0; i < COUNT(models); i++) {
		struct rig rig = rig_open(models[i]);

		PART(format(rig, FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry)));
		PART(format(rig, FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry)));
		PART(format(rig, FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry)));
		PART(format(rig, FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry)));
		PART(error_entries(rig));
		PART(split_queues(rig));
		PART(shared_queue_outlives_an_endpoint(rig));
		PART(selective_completion(rig));
		PART(blocking_reads(rig));
		PART(reads_of_no_entries(rig));
		rig_close(rig);
	}
	PART(one_direction());
	PART(error_entry_size(API));
	PART(error_entry_size(fi_version()));
	return 0;
}
