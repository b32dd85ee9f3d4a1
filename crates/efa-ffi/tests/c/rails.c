/* Rail groups. */

#include <poll.h>
#include <pthread.h>

#include "group.h"

#define PAGE 4096
#define PAGES 256
#define LEN (PAGE * PAGES)

static unsigned char g_here[LEN], g_there[LEN], g_expected[LEN];
static struct group a, b;

static void fill(unsigned seed)
{
	for (size_t i = 0; i < LEN; i++)
		g_here[i] = i * 7 + i / 251 + seed, g_there[i] = i * 5 + i / 241 + seed;
}

static void striped(void)
{
	struct fi_efa_stats stats;

	fill(1);
	memcpy(g_expected, g_there, LEN);
	memcpy(g_expected + 3, g_here + 1, LEN - 5);
	a.transfer.context = CONTEXT(1);
	TRANSFER(fi_rails_efa_write(a.rails, &a.transfer, 1, 3, LEN - 5), a, b, FI_RMA | FI_WRITE);
	OK(memcmp(g_there, g_expected, LEN));
	for (int rail = 0; rail < RAILS; rail++) {
		OK(fi_rails_efa_stats(a.rails, rail, &stats));
		TRUE(stats.sent[FI_EFA_RDMA_WRITE].bytes + stats.sent[FI_EFA_EMULATED_WRITE].bytes > LEN / 8);
	}

	fill(2);
	memcpy(g_expected, g_here, LEN);
	memcpy(g_expected + 4, g_there + 2, LEN - 9);
	TRANSFER(fi_rails_efa_read(a.rails, &a.transfer, 4, 2, LEN - 9), a, b, FI_RMA | FI_READ);
	OK(memcmp(g_here, g_expected, LEN));
}

/* The target learns of it from the immediate alone. */
static void paged(void)
{
	struct fi_efa_transfer counted = a.transfer;
	uint32_t local[PAGES / 2], remote[PAGES / 2];
	struct fi_efa_completion entry;

	fill(3);
	memcpy(g_expected, g_there, LEN);
	for (size_t i = 0; i < COUNT(local); i++) {
		local[i] = i * 37 % PAGES, remote[i] = (i * 101 + 9) % PAGES;
		memcpy(g_expected + remote[i] * PAGE, g_here + local[i] * PAGE, PAGE);
	}
	counted.flags = FI_REMOTE_CQ_DATA, counted.data = 42;
	OK(fi_rails_efa_expect(b.rails, 42, 1, CONTEXT(2)));
	OK(fi_rails_efa_write_pages(a.rails, &counted, PAGE, local, remote, COUNT(local)));
	entry = group_next(&b, &a);
	TRUE(entry.op_context == CONTEXT(2) && entry.data == 42 && entry.len == 1 && entry.flags & FI_REMOTE_WRITE);
	OK(memcmp(g_there, g_expected, LEN));
	EQ(group_next(&a, &b).flags, FI_RMA | FI_WRITE);

	memcpy(g_expected, g_here, LEN);
	for (size_t i = 0; i < COUNT(local); i++)
		memset(g_here + local[i] * PAGE, 0, PAGE);
	TRANSFER(fi_rails_efa_read_pages(a.rails, &a.transfer, PAGE, local, remote, COUNT(local)), a, b, FI_RMA | FI_READ);
	OK(memcmp(g_here, g_expected, LEN));
}

static void scattered(void)
{
	const struct fi_efa_segment segments[] = { { 9, 700000, 1 }, { 5, 5, 0 }, { 100, 11, 300001 }, { LEN - 2, LEN - 3, 2 } };

	fill(4);
	memcpy(g_expected, g_there, LEN);
	for (size_t i = 0; i < COUNT(segments); i++)
		memcpy(g_expected + segments[i].remote, g_here + segments[i].local, segments[i].len);
	TRANSFER(fi_rails_efa_write_segments(a.rails, &a.transfer, segments, COUNT(segments)), a, b, FI_RMA | FI_WRITE);
	OK(memcmp(g_there, g_expected, LEN));

	memcpy(g_expected, g_here, LEN);
	for (size_t i = 0; i < COUNT(segments); i++)
		memset(g_here + segments[i].local, 0, segments[i].len);
	TRANSFER(fi_rails_efa_read_segments(a.rails, &a.transfer, segments, COUNT(segments)), a, b, FI_RMA | FI_READ);
	OK(memcmp(g_here, g_expected, LEN));
}

/* Writes with no bytes, which land before they are expected. */
static void counters(void)
{
	struct fi_efa_transfer counted = a.transfer;
	struct fi_efa_completion entries[3];
	char text[8192];
	uint64_t count = 0;

	counted.flags = FI_REMOTE_CQ_DATA, counted.data = 43;
	for (int i = 0; i < 3; i++)
		TRANSFER(fi_rails_efa_write_segments(a.rails, &counted, NULL, 0), a, b, FI_RMA | FI_WRITE);
	while (count < 3) {
		EQ(fi_rails_efa_poll(b.rails, entries, 1), -FI_EAGAIN);
		OK(fi_rails_efa_landed(b.rails, 43, &count));
	}
	OK(fi_rails_efa_expect(b.rails, 43, 2, CONTEXT(3)));
	OK(fi_rails_efa_expect(b.rails, 43, 2, CONTEXT(0xc0de)));
	EQ(fi_rails_efa_dump(b.rails, text, sizeof(text)), fi_rails_efa_dump(b.rails, NULL, 0));
	TRUE(strstr(text, "0xc0de"));
	OK(fi_rails_efa_cancel(b.rails, CONTEXT(0xc0de)));
	EQ(fi_rails_efa_cancel(b.rails, CONTEXT(0xc0de)), -FI_ENOENT);
	EQ(fi_rails_efa_poll(b.rails, entries, 3), 2);
	TRUE(entries[0].op_context == CONTEXT(3) && !entries[0].err);
	TRUE(entries[1].err == FI_ECANCELED && strstr(entries[1].err_text, "cancelled"));
}

static void messages(void)
{
	struct fi_efa_completion entry;
	char word[4];

	fill(5);
	OK(fi_rails_efa_recv(b.rails, g_there + 1, 50000, b.mr, b.transfer.peer, 0x10, 0xf, CONTEXT(4)));
	TRANSFER(fi_rails_efa_send(a.rails, g_here + 2, 40000, a.mr, a.transfer.peer, 0x15, a.transfer.context),
		 a, b, FI_TAGGED | FI_SEND);
	entry = group_next(&b, &a);
	TRUE(entry.op_context == CONTEXT(4) && entry.len == 40000 && entry.tag == 0x15 && entry.src_addr == b.transfer.peer);
	OK(memcmp(g_there + 1, g_here + 2, 40000));

	OK(fi_rails_efa_recv(b.rails, word, sizeof(word), NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	TRANSFER(fi_rails_efa_send(a.rails, "longer", 6, NULL, a.transfer.peer, 1, a.transfer.context), a, b, FI_TAGGED | FI_SEND);
	EQ(group_next(&b, &a).err, FI_ETRUNC);
	OK(memcmp(word, "long", 4));
}

static void *read_a_failure(void *entry)
{
	OK(fi_rails_efa_expect(b.rails, 44, 1, CONTEXT(5)));
	OK(fi_rails_efa_cancel(b.rails, CONTEXT(5)));
	EQ(fi_rails_efa_poll(b.rails, entry, 1), 1);
	return NULL;
}

static void texts_outlast_other_threads(void)
{
	struct fi_efa_completion ours, theirs;
	pthread_t thread;
	char *text;

	read_a_failure(&ours);
	text = strdup(ours.err_text);
	OK(pthread_create(&thread, NULL, read_a_failure, &theirs) || pthread_join(thread, NULL));
	OK(strcmp(ours.err_text, text));
	free(text);
}

static void *blocked_reader(void *entry)
{
	EQ(fi_rails_efa_wait(b.rails, entry, 1, -1), 1);
	return NULL;
}

static void waits(struct rig rig)
{
	struct fi_efa_transfer counted = a.transfer;
	struct pollfd descriptor = { .events = POLLIN };
	struct fid *fid = &b.rails->fid;
	struct fi_efa_completion entry;
	pthread_t thread;

	EQ(fi_rails_efa_wait(b.rails, &entry, 1, 2), -FI_EAGAIN);
	/* Another thread wakes it through the group, and then through the network. */
	counted.flags = FI_REMOTE_CQ_DATA;
	for (counted.data = 50; counted.data < 52; counted.data++) {
		OK(pthread_create(&thread, NULL, blocked_reader, &entry));
		usleep(10000);
		OK(fi_rails_efa_expect(b.rails, counted.data, 1, NULL));
		if (counted.data == 50) {
			OK(fi_rails_efa_set_landed(b.rails, 50, 1));
			OK(pthread_join(thread, NULL));
		} else {
			OK(fi_rails_efa_write(a.rails, &counted, 0, 0, 1));
			OK(pthread_join(thread, NULL));
			OK(group_next(&a, &b).err);
		}
		EQ(entry.data, counted.data);
	}

	OK(fi_control(fid, FI_GETWAIT, &descriptor.fd));
	OK(fi_rails_efa_expect(b.rails, counted.data, 1, NULL));
	while (fi_trywait(rig.fabric, &fid, 1))
		EQ(fi_rails_efa_poll(b.rails, &entry, 1), -FI_EAGAIN);
	OK(fi_rails_efa_write(a.rails, &counted, 0, 0, 1));
	while (!poll(&descriptor, 1, 1))
		OK(fi_rails_efa_poll(a.rails, NULL, 0));
	EQ(group_next(&b, &a).data, counted.data);
	OK(group_next(&a, &b).err);
}

static void bad_attributes(struct rig rig)
{
	struct fi_efa_completion entry;
	struct fid_efa_rails *rails;

#define OPEN(...) fi_fabric_efa_rails_open(rig.fabric, &(struct fi_efa_rails_attr){ __VA_ARGS__ }, &rails, NULL)
	EQ(OPEN(.place = "gpu0"), -FI_EINVAL);
	EQ(OPEN(.devices = "efa_99"), -FI_EINVAL);
	EQ(OPEN(.devices = ""), -FI_EINVAL);
	EQ(OPEN(.place = "any", .devices = rig.info->nic->device_attr->name), -FI_EINVAL);
	EQ(OPEN(.flags = 1), -FI_EBADFLAGS);
	EQ(OPEN(.wait_obj = FI_WAIT_MUTEX_COND), -FI_ENOSYS);
	EQ(fi_fabric_efa_rails_open(rig.fabric, NULL, NULL, NULL), -FI_EINVAL);
	OK(OPEN(.devices = rig.info->nic->device_attr->name));
	EQ(fi_rails_efa_count(rails), 1);
	EQ(fi_rails_efa_wait(rails, &entry, 1, 1), -FI_ENOSYS);
	OK(fi_close(&rails->fid));
}

static void bad_arguments(void)
{
	struct fid_efa_rails_mr *mr;
	struct fi_efa_transfer bad;
	struct fi_efa_stats stats;
	uint32_t first = 0, beyond = PAGES;
	size_t len = 0;
	fi_addr_t peer;

	EQ(fi_rails_efa_getname(a.rails, NULL, &len), -FI_ETOOSMALL);
	EQ(len, a.name_len);
	EQ(fi_rails_efa_getname(a.rails, NULL, NULL), -FI_EINVAL);
	EQ(fi_rails_efa_insert(a.rails, b.name, b.name_len - 1, &peer), -FI_EINVAL);
	EQ(fi_rails_efa_insert(a.rails, b.desc, b.desc_len, &peer), -FI_EINVAL);
	EQ(fi_rails_efa_insert(a.rails, NULL, b.name_len, &peer), -FI_EINVAL);
	EQ(fi_rails_efa_remove(a.rails, 99), -FI_EINVAL);
	EQ(fi_rails_efa_mr_reg(a.rails, NULL, 1, ACCESS, FI_HMEM_SYSTEM, &mr, NULL), -FI_EINVAL);
	EQ(fi_rails_efa_mr_reg(a.rails, g_here, 1, FI_TAGGED, FI_HMEM_SYSTEM, &mr, NULL), -FI_EINVAL);
	EQ(fi_rails_efa_mr_reg(a.rails, g_here, 1, ACCESS, FI_HMEM_ZE, &mr, NULL), -FI_ENOSYS);
	EQ(fi_rails_efa_mr_desc(a.rails, b.mr, NULL, &len), -FI_EINVAL);

#define WITH(change) (bad = a.transfer, bad.change, &bad)
	EQ(fi_rails_efa_write(a.rails, NULL, 0, 0, 1), -FI_EINVAL);
	EQ(fi_rails_efa_write(a.rails, WITH(mr = NULL), 0, 0, 1), -FI_EINVAL);
	EQ(fi_rails_efa_write(a.rails, WITH(mr = b.mr), 0, 0, 1), -FI_EINVAL);
	EQ(fi_rails_efa_write(a.rails, WITH(peer = 99), 0, 0, 1), -FI_EINVAL);
	EQ(fi_rails_efa_write(a.rails, WITH(desc = NULL), 0, 0, 1), -FI_EINVAL);
	EQ(fi_rails_efa_write(a.rails, WITH(desc_len = 8), 0, 0, 1), -FI_EINVAL);
	EQ(fi_rails_efa_write(a.rails, WITH(flags = FI_INJECT), 0, 0, 1), -FI_EBADFLAGS);
	EQ(fi_rails_efa_read(a.rails, WITH(flags = FI_REMOTE_CQ_DATA), 0, 0, 1), -FI_EBADFLAGS);
	EQ(fi_rails_efa_write(a.rails, &a.transfer, 1, 0, LEN), -FI_EINVAL);
	EQ(fi_rails_efa_read(a.rails, &a.transfer, 0, SIZE_MAX, 2), -FI_EINVAL);
	EQ(fi_rails_efa_write_pages(a.rails, &a.transfer, PAGE, &first, &beyond, 1), -FI_EINVAL);
	EQ(fi_rails_efa_write_pages(a.rails, &a.transfer, PAGE, &first, NULL, 1), -FI_EINVAL);
	EQ(fi_rails_efa_write_segments(a.rails, &a.transfer, NULL, 1), -FI_EINVAL);
	EQ(a.rails->ops->segments(a.rails, FI_SEND, &a.transfer, NULL, 0), -FI_EINVAL);
	EQ(fi_rails_efa_send(a.rails, g_here + 1, LEN, a.mr, a.transfer.peer, 0, NULL), -FI_EINVAL);
	EQ(fi_rails_efa_send(a.rails, g_here, 1, a.mr, 99, 0, NULL), -FI_EINVAL);
	EQ(fi_rails_efa_recv(a.rails, NULL, 1, NULL, FI_ADDR_UNSPEC, 0, 0, NULL), -FI_EINVAL);
	EQ(fi_rails_efa_poll(a.rails, NULL, 1), -FI_EINVAL);
	EQ(fi_rails_efa_stats(a.rails, RAILS, &stats), -FI_EINVAL);
}

static uint64_t unexpected(const struct group *group)
{
	struct fi_efa_stats stats;

	OK(fi_rails_efa_stats(group->rails, 0, &stats));
	return stats.unexpected;
}

/* Sends `b` messages with the tags 0 to 2, and waits until it has them. */
static void leave_unmatched(void)
{
	for (uint64_t tag = 0; tag < 3; tag++)
		TRANSFER(fi_rails_efa_send(a.rails, "x", 1, NULL, a.transfer.peer, tag, a.transfer.context), a, b,
			 FI_TAGGED | FI_SEND);
	while (unexpected(&b) < 3)
		OK(fi_rails_efa_poll(b.rails, NULL, 0));
}

/* Starts a write with the immediate 7, of more pieces than the rails take at once. */
static void start_request(int byte)
{
	static uint32_t local[8192], remote[COUNT(local)];
	struct fi_efa_transfer counted = a.transfer;

	for (size_t i = 0; i < COUNT(local); i++)
		local[i] = i, remote[i] = COUNT(local) - 1 - i;
	memset(g_here, byte, LEN);
	counted.flags = FI_REMOTE_CQ_DATA, counted.data = 7;
	OK(fi_rails_efa_write_pages(a.rails, &counted, LEN / COUNT(local), local, remote, COUNT(local)));
}

/* The write that has been started fails for `cause`, and only the next one counts. */
static void fails_uncounted(const char *cause)
{
	struct fi_efa_completion entry = group_next(&a, &b);

	TRUE(entry.err && strstr(entry.err_text, cause));
	OK(fi_rails_efa_expect(b.rails, 7, 1, CONTEXT(6)));
	EQ(fi_rails_efa_poll(b.rails, &entry, 1), -FI_EAGAIN);
}

static void next_request_counts(void)
{
	uint64_t count;

	start_request(2);
	TRUE(group_next(&b, &a).op_context == CONTEXT(6));
	OK(memcmp(g_there, g_here, LEN));
	OK(group_next(&a, &b).err);
	OK(fi_rails_efa_landed(b.rails, 7, &count));
	EQ(count, 0);
}

static void given_up(void)
{
	start_request(1);
	OK(fi_rails_efa_set_landed(b.rails, 7, 0));
	fails_uncounted("given up");
	next_request_counts();
}

static void removed(void)
{
	const fi_addr_t old = b.transfer.peer;
	char word[1];

	leave_unmatched();
	EQ(fi_rails_efa_discard(b.rails, FI_ADDR_UNSPEC, 0, 1), 2);
	EQ(fi_rails_efa_discard(b.rails, old, 0, UINT64_MAX), 1);
	EQ(fi_rails_efa_discard(b.rails, 99, 0, 0), -FI_EINVAL);

	leave_unmatched();
	OK(fi_rails_efa_recv(b.rails, word, 1, NULL, old, 9, 0, NULL));
	start_request(1);
	OK(fi_rails_efa_remove(b.rails, old));
	EQ(unexpected(&b), 0);
	EQ(group_next(&b, &a).err, FI_ECANCELED);
	fails_uncounted("removed");

	group_meet(&b, &a);
	EQ(fi_rails_efa_send(b.rails, "x", 1, NULL, old, 0, NULL), -FI_EINVAL);
	next_request_counts();
}

static void closed_region(void)
{
	struct fi_efa_completion entry;

	OK(fi_close(&b.mr->fid));
	memcpy(g_expected, g_there, LEN);
	OK(fi_rails_efa_write(a.rails, &a.transfer, 0, 0, LEN));
	entry = group_next(&a, &b);
	TRUE(entry.err && entry.op_context == a.transfer.context && strstr(entry.err_text, "not registered"));
	OK(memcmp(g_there, g_expected, LEN));
	EQ(fi_rails_efa_poll(a.rails, &entry, 1), -FI_EAGAIN);
}

int main(void)
{
	struct rig rig = rig_open(FI_THREAD_SAFE);

	group_open(rig, &a, g_here, LEN, FI_HMEM_SYSTEM), group_open(rig, &b, g_there, LEN, FI_HMEM_SYSTEM);
	group_meet(&a, &b), group_meet(&b, &a);
	striped();
	paged();
	scattered();
	counters();
	messages();
	texts_outlast_other_threads();
	waits(rig);
	bad_attributes(rig);
	bad_arguments();
	given_up();
	removed();
	closed_region();
	OK(fi_rails_efa_remove(a.rails, a.transfer.peer));
	EQ(fi_rails_efa_write(a.rails, &a.transfer, 0, 0, 1), -FI_EINVAL);
	OK(fi_close(&b.rails->fid));
	group_close(&a);
	rig_close(rig);
	return 0;
}
