/* Two endpoints with FI_HMEM, and buffers on the host and on the stand-in's GPUs. */

#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>

#include "../c/window.h"
#include "driver.h"

#ifndef FI_MR_DMABUF
#define FI_MR_DMABUF (1ULL << 40)
struct fi_mr_dmabuf { int fd; uint64_t offset; size_t len; void *base_addr; };
#endif

/* Long enough for its receiver to fetch it, even from the host. */
#define LEN ((1 << 20) + 4000)
/* Where a region starts in its allocation, so that it is on no page boundary. */
#define SKEW 96
#define ALLOCATED (2 << 20)
#define ALL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | REMOTE)

/* The provider is given `at`, and the test uses `view`. */
struct buffer {
	char *at, *view;
	int fd;
	bool is_gpu;
	struct fid_mr *mr;
	void *desc;
	uint64_t addr, key;
};

static struct standin *g_cuda;
static struct rig g_rig;
static struct node a, b;
/* Sources and destinations: first on the host, then on a GPU. */
static struct buffer g_out[2], g_in[2];

static inline struct fi_info *hmem_hints(uint64_t caps, const char *fabric)
{
	struct fi_info *hints = hints_for(caps | FI_HMEM);

	hints->mode = FI_CONTEXT2 | FI_RX_CQ_DATA;
	hints->fabric_attr->name = strdup(fabric);
	hints->domain_attr->mr_mode = FI_MR_HMEM | FI_MR_LOCAL | TARGET_MR_MODE;
	return hints;
}

static inline int try_register(void *at, size_t len, int iface, uint64_t access, struct fid_mr **mr)
{
	struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ at, len }, .iov_count = 1, .access = access, .iface = iface };

	return fi_mr_regattr(g_rig.domain, &attr, 0, mr);
}

static inline void note_keys(struct buffer *it)
{
	it->desc = fi_mr_desc(it->mr), it->key = fi_mr_key(it->mr), it->addr = (uintptr_t)it->at;
}

static inline void buffer_open(struct buffer *it, int gpu, uint64_t access)
{
	if (!it->at && (it->is_gpu = gpu >= 0))
		it->at = g_cuda->alloc(ALLOCATED, gpu, &it->view, &it->fd) + SKEW, it->view += SKEW;
	else if (!it->at)
		it->at = it->view = malloc(LEN + 1);
	OK(try_register(it->at, LEN, it->is_gpu ? FI_HMEM_CUDA : FI_HMEM_SYSTEM, access, &it->mr));
	note_keys(it);
}

/* The provider has loaded the driver. */
static inline void find_driver(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);

	TRUE(library && (g_cuda = dlsym(library, "g_standin")));
}

static inline void all_open(struct fi_info *hints, uint64_t access)
{
	g_rig = rig_open_for(API, hints);
	a = node_open(g_rig), b = node_open(g_rig);
	buffer_open(&g_out[0], -1, access), buffer_open(&g_out[1], 0, access);
	buffer_open(&g_in[0], -1, access), buffer_open(&g_in[1], 1, access);
}

static inline void all_close(void)
{
	TRUE(is_empty(a.tx) && is_empty(b.rx) && !g_cuda->is_thread_changed());
	node_close(a), node_close(b);
	for (int i = 0; i < 2; i++) {
		OK(fi_close(&g_out[i].mr->fid));
		OK(fi_close(&g_in[i].mr->fid));
	}
	rig_close(g_rig);
}

/* Gives the source new bytes, and clears the destination up to one byte beyond. */
static inline void prepare(struct buffer *from, struct buffer *to, size_t len)
{
	static unsigned round;

	round++;
	for (size_t i = 0; i < len; i++)
		from->view[i] = 1 + (i + round) % 251;
	memset(to->view, 0, len + 1);
}

#define ARRIVED(from, to, len) TRUE(!memcmp((from)->view, (to)->view, len) && !(to)->view[len])

/* These three post on `a`, with `flags`. */
static inline void post_send(struct buffer *from, size_t len, uint64_t flags)
{
	struct fi_msg msg = { &(struct iovec){ from->at, len }, &from->desc, 1, b.addr, NULL, 0 };

	POST(fi_sendmsg(a.ep, &msg, flags | FI_COMPLETION), a.tx, b.rx);
}

static inline void post_write(struct buffer *from, struct buffer *to, size_t len, uint64_t flags)
{
	struct fi_msg_rma msg = { &(struct iovec){ from->at, len }, &from->desc, 1, b.addr,
				  &(struct fi_rma_iov){ to->addr, len, to->key }, 1, NULL, 7 };

	POST(fi_writemsg(a.ep, &msg, flags | FI_COMPLETION), a.tx, b.rx);
}

static inline void post_read(struct buffer *from, struct buffer *to, size_t len)
{
	POST(fi_read(a.ep, to->at, len, to->desc, b.addr, from->addr, from->key, NULL), a.tx, b.rx);
}

static inline void post_recv(struct buffer *to, size_t len)
{
	OK(fi_recv(b.ep, to->at, len, to->desc, FI_ADDR_UNSPEC, CONTEXT(1)));
}

/* Lets what has been posted arrive, with no receive for it. */
static inline void linger(void)
{
	for (int i = 0; i < 30; i++)
		drive(a.tx), drive(b.rx), usleep(100);
}

static inline void message(struct buffer *from, struct buffer *to, size_t len, uint64_t flags, bool is_expected)
{
	prepare(from, to, len);
	if (is_expected)
		post_recv(to, LEN);
	post_send(from, len, flags);
	if (!is_expected)
		linger(), post_recv(to, LEN);
	EQ(next(b.rx, a.tx).len, len);
	ARRIVED(from, to, len);
	next(a.tx, b.rx);
}

static inline void write_and_read(struct buffer *from, struct buffer *to, size_t len)
{
	prepare(from, to, len);
	post_write(from, to, len, FI_DELIVERY_COMPLETE);
	next(a.tx, b.rx);
	ARRIVED(from, to, len);
	prepare(from, to, len);
	post_read(from, to, len);
	next(a.tx, b.rx);
	ARRIVED(from, to, len);
}
