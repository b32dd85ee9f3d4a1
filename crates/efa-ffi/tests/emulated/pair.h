/* Two endpoints that reach each other through the adapter, with buffers that have no descriptor. */

#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/mman.h>

#include "../c/transcript.h"

/* The shortest message that its receiver fetches. */
#define LEN (1 << 20)

static struct rig g_rig;
static struct node g_a, g_b;
static unsigned char *g_out, *g_in;
static int g_out_registrations, g_in_registrations;

void *ibv_reg_mr_iova2(void *pd, void *at, size_t len, uint64_t iova, unsigned access)
{
	__typeof__(ibv_reg_mr_iova2) *real = dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), __func__);

	g_out_registrations += at == g_out;
	g_in_registrations += at == g_in;
	return real(pd, at, len, iova, access);
}

static inline unsigned char *map(void *at)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);

	TRUE((at = mmap(at, LEN, PROT_READ | PROT_WRITE, flags, -1, 0)) != MAP_FAILED);
	return at;
}

static inline void transfer(struct node from, struct node to, size_t len, int fill)
{
	memset(g_out, fill, len);
	OK(fi_trecv(to.ep, g_in, len, NULL, from.addr, 0, 0, NULL));
	POST(fi_tsend(from.ep, g_out, len, NULL, to.addr, 0, NULL), from.tx, to.rx);
	EQ(next(to.rx, from.tx).len, len);
	next(from.tx, to.rx);
	OK(memcmp(g_in, g_out, len));
}

/* Their handshakes are over when it returns. */
static inline void pair_open(void)
{
	setenv("FI_EFA_ENABLE_SHM_TRANSFER", "0", 1);
	g_out = map(NULL);
	g_in = map(NULL);
	g_rig = rig_open(FI_THREAD_DOMAIN);
	g_a = node_open(g_rig);
	g_b = node_open(g_rig);
	transfer(g_a, g_b, 8, 0);
	transfer(g_b, g_a, 8, 0);
}

static inline void pair_close(void)
{
	node_close(g_a);
	node_close(g_b);
	rig_close(g_rig);
}

/* Sends long messages, and checks how often each buffer has been registered since the start. */
static inline void sends_register(int sends, int registrations)
{
	static int fill;

	while (sends--)
		transfer(g_a, g_b, LEN, ++fill);
	EQ(g_out_registrations, registrations);
	EQ(g_in_registrations, registrations);
}

/* One of the counts of `efa emu --stats`. */
static inline long count(const char *text, const char *name)
{
	TRUE(text = strstr(text, name));
	return atol(text + strlen(name));
}
