/*
 * Two processes that move ranges of host and GPU memory, and check every byte.
 * The first is on emulated host 1, and the second on EFA_TEST_SECOND_HOST.
 */

#pragma once

#include "memory.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define LONGEST (64ul << 20)
#define MAX_RANGES 4
#define SET(name, type, value) fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, name, &(type){ value }, sizeof(type))

/* The parent posts, and the child receives. `a` is this process's endpoint. */
static bool g_is_parent;
static int g_socket;
static fi_addr_t g_peer;
static struct buffer g_gpu, g_host;
static struct fi_rma_iov g_theirs;

static inline void swap(const void *ours, void *theirs, size_t len)
{
	EQ(write(g_socket, ours, len), len);
	EQ(recv(g_socket, theirs, len, MSG_WAITALL), len);
}

/* Polls meanwhile, since the other side may need this one's progress. */
static inline void meet(void)
{
	char byte = 0;

	EQ(write(g_socket, &byte, 1), 1);
	while (!poll(&(struct pollfd){ g_socket, POLLIN, 0 }, 1, 0))
		drive(a.tx), sched_yield();
	EQ(read(g_socket, &byte, 1), 1);
}

/* Ranges with gaps between them: 'g' on the GPU, 'h' on the host, and 'u' there but with no descriptor. */
struct ranges {
	struct iovec iov[MAX_RANGES];
	void *desc[MAX_RANGES];
	char *view[MAX_RANGES];
	size_t count;
};

/* A header or a trailer beside the GPU's bytes has up to 8. */
static inline struct ranges ranges(const char *kinds, size_t len)
{
	struct ranges it = { .count = strlen(kinds) };

	for (size_t i = 0, offset = 0; i < it.count; offset += it.iov[i++].iov_len + 3) {
		struct buffer *memory = kinds[i] == 'g' ? &g_gpu : &g_host;
		size_t part = i == it.count - 1 ? len : kinds[i] == 'g' ? len / 2 : len < 8 ? len : 8;

		it.iov[i] = (struct iovec){ memory->at + offset, part }, it.view[i] = memory->view + offset;
		it.desc[i] = kinds[i] == 'u' ? NULL : memory->desc, len -= part;
	}
	return it;
}

/* Each call has other bytes. With `is_check`, they are compared and not stored. */
static inline void pattern(struct ranges *it, unsigned round, bool is_check)
{
	static char cycle[251 * 1024];
	size_t phase = round;

	for (size_t i = 0; !cycle[sizeof cycle - 1]; i++)
		cycle[i] = 1 + i % 251;
	for (size_t i = 0; i < it->count; i++) {
		for (size_t done = 0, step; done < it->iov[i].iov_len; done += step, phase += step) {
			step = it->iov[i].iov_len - done < 200000 ? it->iov[i].iov_len - done : 200000;
			if (is_check)
				OK(memcmp(it->view[i] + done, cycle + phase % 251, step));
			else
				memcpy(it->view[i] + done, cycle + phase % 251, step);
		}
	}
}

static unsigned g_round;

static inline ssize_t try_send(struct ranges it, uint64_t flags)
{
	return fi_sendmsg(a.ep, &(struct fi_msg){ it.iov, it.desc, it.count, g_peer, NULL, 7 }, flags | FI_COMPLETION);
}

static inline ssize_t try_recv(struct ranges it)
{
	return fi_recvv(a.ep, it.iov, it.desc, it.count, FI_ADDR_UNSPEC, CONTEXT(1));
}

static inline ssize_t try_rma(struct ranges it, size_t len, uint64_t flags)
{
	struct fi_msg_rma msg = { it.iov, it.desc, it.count, g_peer, &g_theirs, 1, NULL, 7 };

	g_theirs.len = len;
	return flags & FI_READ ? fi_readmsg(a.ep, &msg, FI_COMPLETION) : fi_writemsg(a.ep, &msg, flags | FI_COMPLETION);
}

static inline void send_message(const char *from, const char *to, size_t len, uint64_t flags)
{
	struct ranges it = ranges(g_is_parent ? from : to, len);

	pattern(&it, ++g_round + !g_is_parent, false);
	POST(g_is_parent ? try_send(it, flags | FI_REMOTE_CQ_DATA) : try_recv(it), a.tx, NULL);
	struct fi_cq_tagged_entry entry = next(a.tx, NULL);

	TRUE(g_is_parent || (entry.len == len && entry.data == 7));
	pattern(&it, g_round, true);
}

static inline void rma(const char *local, size_t len, uint64_t flags)
{
	struct ranges it = ranges(g_is_parent ? local : "g", len);
	bool is_source = g_is_parent == !(flags & FI_READ);

	pattern(&it, ++g_round + !is_source, false);
	meet();
	if (g_is_parent) {
		POST(try_rma(it, len, flags), a.tx, NULL);
		next(a.tx, NULL);
	}
	if (!g_is_parent && flags & FI_REMOTE_CQ_DATA) {
		EQ(next(a.tx, NULL).data, 7);
		pattern(&it, g_round, true);
	}
	meet();
	pattern(&it, g_round, true);
}

static inline void register_gpu(void)
{
	struct fi_rma_iov ours;

	OK(try_register(g_gpu.at, LONGEST + 64, FI_HMEM_CUDA, ALL_ACCESS, &g_gpu.mr));
	note_keys(&g_gpu);
	ours = (struct fi_rma_iov){ g_gpu.addr, 0, g_gpu.key };
	swap(&ours, &g_theirs, sizeof ours);
}

/* Opens the endpoint, whose options may then be set. */
static inline void open_endpoint(uint64_t caps, const char *fabric)
{
	g_rig = rig_open_for(API, hmem_hints(caps, fabric));
	find_driver();
	a = node_bind(g_rig, cq_open(g_rig, FI_CQ_FORMAT_TAGGED));
}

static inline void start(void)
{
	char ours[ADDR_LEN], theirs[ADDR_LEN];

	node_enable(g_rig, &a);
	OK(fi_getname(&a.ep->fid, ours, &(size_t){ sizeof ours }));
	swap(ours, theirs, ADDR_LEN);
	EQ(fi_av_insert(g_rig.av, theirs, 1, &g_peer, 0, NULL), 1);
	g_host.at = g_host.view = malloc(LONGEST + 64);
	OK(try_register(g_host.at, LONGEST + 64, FI_HMEM_SYSTEM, ALL_ACCESS, &g_host.mr));
	note_keys(&g_host);
	g_gpu.at = g_cuda->alloc(LONGEST + 64, 1, &g_gpu.view, &g_gpu.fd);
	register_gpu();
}

static inline void fork_pair(void)
{
	int sockets[2];

	TRUE(getenv("EFA_TEST_SECOND_HOST") && !socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	g_is_parent = fork();
	g_socket = sockets[g_is_parent], close(sockets[!g_is_parent]);
	setenv("EFA_EMU_HOST", g_is_parent ? "1" : getenv("EFA_TEST_SECOND_HOST"), 1);
}

/* Returns the exit status. */
static inline int join_pair(void)
{
	int status = 0;

	meet();
	node_close(a);
	if (g_is_parent)
		wait(&status);
	return !!status;
}
