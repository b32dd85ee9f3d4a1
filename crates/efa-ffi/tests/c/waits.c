/* Blocking calls and wait descriptors: they sleep while nothing happens, and then wake. */

#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "rig.h"

#define IDLE_MS 200

static struct rig g_rig;

static int descriptor(struct fid *fid)
{
	enum fi_wait_obj kind = FI_WAIT_NONE;
	int fd = -1;

	OK(fi_control(fid, FI_GETWAITOBJ, &kind));
	EQ(kind, FI_WAIT_FD);
	OK(fi_control(fid, FI_GETWAIT, &fd));
	return fd;
}

static bool is_ready(struct fid *fid, int timeout)
{
	struct pollfd entry = { .fd = descriptor(fid), .events = POLLIN };

	return entry.fd >= 0 && poll(&entry, 1, timeout) == 1;
}

/* Spinning shows as CPU time, and napping as switches. Load can only lower either. */
#define IDLES(statement) do {                                                        \
	struct rusage from, to;                                                       \
	OK(getrusage(RUSAGE_SELF, &from));                                            \
	statement;                                                                    \
	OK(getrusage(RUSAGE_SELF, &to));                                              \
	TRUE(cpu_us(to) - cpu_us(from) < IDLE_MS * 1000 / 10);                        \
	TRUE(to.ru_nvcsw - from.ru_nvcsw < 40);                                       \
} while (0)

static long cpu_us(struct rusage usage)
{
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec +
	       usage.ru_stime.tv_usec;
}

static void event_loop_on_queue(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;
	struct fid *fid = &cq->fid;

	while (fi_cq_read(cq, &entry, 1) != 1)
		if (!fi_trywait(g_rig.fabric, &fid, 1))
			TRUE(is_ready(fid, -1));
}

static void event_loop_on_counter(struct fid_cntr *cntr, uint64_t count)
{
	struct fid *fid = &cntr->fid;

	while (fi_cntr_read(cntr) < count)
		if (!fi_trywait(g_rig.fabric, &fid, 1))
			TRUE(is_ready(fid, -1));
}

/* Sends one byte for each that comes through the socket, after keeping its peer waiting. */
static int sender(int socket)
{
	struct node node = node_open(g_rig = rig_open(FI_THREAD_DOMAIN));
	char name[ADDR_LEN], byte;
	fi_addr_t peer;

	/* No name comes if another part runs alone. */
	if (recv(socket, name, ADDR_LEN, MSG_WAITALL) == ADDR_LEN)
		EQ(fi_av_insert(g_rig.av, name, 1, &peer, 0, NULL), 1);
	while (read(socket, &byte, 1) == 1) {
		usleep(byte ? IDLE_MS * 1000 : 0);
		POST(fi_send(node.ep, &byte, 1, NULL, peer, NULL), node.tx, NULL);
		next(node.tx, NULL);
	}
	node_close(node);
	rig_close(g_rig);
	return 0;
}

static void woken_by_another_process(int socket)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };
	struct fid_cntr *cntr = cntr_open(g_rig, FI_WAIT_FD);
	struct fi_cq_tagged_entry entry;
	char name[ADDR_LEN], got;
	size_t len = sizeof(name);
	struct fid_cq *cq;
	struct node node;

	OK(fi_cq_open(g_rig.domain, &attr, &cq, NULL));
	node = node_bind(g_rig, cq);
	OK(fi_ep_bind(node.ep, &cntr->fid, FI_RECV));
	node_enable(g_rig, &node);
	OK(fi_getname(&node.ep->fid, name, &len));
	EQ(write(socket, name, len), len);
	for (char round = 0; round < 5; round++) {
		OK(fi_recv(node.ep, &got, 1, NULL, FI_ADDR_UNSPEC, NULL));
		EQ(write(socket, &round, 1), 1);
		switch (round) {
		case 0: /* First contact is work. */
			event_loop_on_queue(cq);
			break;
		case 1:
			IDLES(event_loop_on_queue(cq));
			break;
		case 2:
			IDLES(EQ(fi_cq_sread(cq, &entry, 1, NULL, -1), 1));
			break;
		case 3:
			IDLES(event_loop_on_counter(cntr, 4));
			break;
		default:
			IDLES(OK(fi_cntr_wait(cntr, 5, -1)));
		}
		EQ(got, round);
	}
	node_close(node);
	OK(fi_close(&cntr->fid));
}

static void *await_entry(void *cq)
{
	struct fi_cq_tagged_entry entry;

	EQ(fi_cq_sread(cq, &entry, 1, NULL, -1), 1);
	return NULL;
}

/* They would block the posts here if they slept with a lock. */
static void woken_by_another_thread(void)
{
	struct node node = node_open(g_rig);
	pthread_t waiters[3];

	for (size_t i = 0; i < COUNT(waiters); i++)
		OK(pthread_create(&waiters[i], NULL, await_entry, node.rx));
	IDLES(usleep(IDLE_MS * 1000));
	for (size_t i = 0; i < COUNT(waiters); i++) {
		OK(fi_recv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		POST(fi_inject(node.ep, NULL, 0, node.addr), node.tx, NULL);
	}
	for (size_t i = 0; i < COUNT(waiters); i++)
		OK(pthread_join(waiters[i], NULL));
	node_close(node);
}

/* Silent until `stir`, then ready, and `fi_trywait` says so. */
#define STIRRED(object, stir) do {                                    \
	struct fid *fid = &(object)->fid;                              \
	OK(fi_trywait(g_rig.fabric, &fid, 1));                         \
	TRUE(!is_ready(fid, 0));                                       \
	TRUE((stir) >= 0 && is_ready(fid, 0));                         \
	EQ(fi_trywait(g_rig.fabric, &fid, 1), -FI_EAGAIN);             \
	OK(fi_close(fid));                                             \
} while (0)

static void woken_by_the_program(void)
{
	struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_FD };
	struct fid_cq *cq = cq_open(g_rig, FI_CQ_FORMAT_MSG);
	struct fid_cntr *cntr = cntr_open(g_rig, FI_WAIT_FD);
	struct fid_eq *eq;

	OK(fi_eq_open(g_rig.fabric, &attr, &eq, NULL));
	STIRRED(cq, fi_cq_signal(cq));
	STIRRED(cntr, fi_cntr_adderr(cntr, 1));
	STIRRED(eq, fi_eq_write(eq, FI_NOTIFY, "x", 1, 0));
}

static void bad_arguments(void)
{
	struct fid_cntr *cntr = cntr_open(g_rig, is_stock() ? FI_WAIT_NONE : FI_WAIT_YIELD);
	struct fid *fids[] = { &cntr->fid, &g_rig.av->fid, NULL };
	int fd;

	for (size_t i = 0; i < COUNT(fids); i++)
		CRASHES_STOCK(EQ(fi_trywait(g_rig.fabric, &fids[i], 1), -FI_EINVAL));
	CRASHES_STOCK(EQ(fi_trywait(g_rig.fabric, NULL, 1), -FI_EINVAL));
	EQ(fi_trywait(g_rig.fabric, fids, -1), -FI_EINVAL);
	EQ(fi_control(&cntr->fid, FI_GETWAIT, &fd), -FI_ENODATA);
	EQ(fi_control(&cntr->fid, FI_GETWAITOBJ, NULL), -FI_EINVAL);
	OK(fi_close(&cntr->fid));
}

int main(void)
{
	int sockets[2], status;
	pid_t child;

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	TRUE((child = fork()) >= 0);
	OK(close(sockets[child != 0]));
	if (child == 0)
		return sender(sockets[1]);

	g_rig = rig_open(FI_THREAD_SAFE);
	PART(woken_by_another_process(sockets[0]));
	OK(close(sockets[0]));
	TRUE(waitpid(child, &status, 0) == child && status == 0);
	PART(woken_by_another_thread());
	PART(woken_by_the_program());
	PART(bad_arguments());
	rig_close(g_rig);
	return 0;
}
