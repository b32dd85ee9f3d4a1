/* A parent's traffic goes on, whatever its child does with the objects that it inherits. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "rig.h"

#define LARGEST (2 << 20)

static const size_t g_sizes[] = { 8, 20000, 100000, LARGEST };
static unsigned char *g_out[COUNT(g_sizes)], *g_in[COUNT(g_sizes)];
static struct rig g_rig;
static struct node g_a, g_b;
static struct fid_mr *g_mr;
static struct stream { int sent, received; } g_to_a, g_to_b;
static int g_destroyed;

/* A real driver would destroy the parent's object; the emulator forgives that. So we count. */
#define COUNTED(name) int name(void *object) {                  \
	int (*real)(void *) = dlsym(RTLD_NEXT, #name);          \
	g_destroyed++;                                          \
	return real(object);                                    \
}
COUNTED(ibv_destroy_qp) COUNTED(ibv_destroy_cq) COUNTED(ibv_destroy_ah) COUNTED(ibv_dereg_mr)
COUNTED(ibv_destroy_comp_channel) COUNTED(ibv_dealloc_pd) COUNTED(ibv_close_device)

static void open_all(void)
{
	g_to_a = g_to_b = (struct stream){ 0 };
	g_rig = rig_open(FI_THREAD_SAFE);
	g_a = node_open(g_rig);
	g_b = node_open(g_rig);
	OK(fi_mr_reg(g_rig.domain, g_out[1], g_sizes[1], FI_SEND, 0, 0, 0, &g_mr, NULL));
}

static void close_all(void)
{
	node_close(g_b);
	node_close(g_a);
	OK(fi_close(&g_mr->fid));
	rig_close(g_rig);
}

/* Injects numbered messages until there is no room, or the adapter has plenty. */
static void flood(struct node from, struct node to, struct stream *stream)
{
	for (int i = 0; i < 1500; i++, stream->sent++)
		if (fi_inject(from.ep, &stream->sent, sizeof(int), to.addr))
			return;
}

static void drain(struct node from, struct node to, struct stream *stream)
{
	for (int number; stream->received < stream->sent; stream->received++) {
		OK(fi_recv(to.ep, &number, sizeof(number), NULL, from.addr, NULL));
		next(to.rx, from.tx);
		EQ(number, stream->received);
	}
}

/*
 * Leaves messages of each size on their way, and both endpoints owing packets. An endpoint that
 * closes goes on working until those have gone, which a child's copy must not.
 */
static void start(int fill)
{
	for (size_t i = 0; i < COUNT(g_sizes); i++) {
		void *desc = i == 1 ? fi_mr_desc(g_mr) : NULL;
		struct iovec iov = { g_out[i], g_sizes[i] };
		struct fi_msg_tagged msg = {
			.msg_iov = &iov, .desc = &desc, .iov_count = 1, .addr = g_b.addr, .tag = i,
		};

		memset(g_out[i], fill + i, g_sizes[i]);
		POST(fi_tsendmsg(g_a.ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE), g_a.tx, g_b.rx);
	}
	for (int i = 0; i < 10; i++) {
		drive(g_a.tx);
		drive(g_b.rx);
	}
	flood(g_b, g_a, &g_to_a);
	for (size_t i = 0; i < COUNT(g_sizes); i++)
		OK(fi_trecv(g_b.ep, g_in[i], g_sizes[i], NULL, g_a.addr, i, 0, NULL));
	flood(g_a, g_b, &g_to_b);
}

static void finish(void)
{
	/* If a child has taken packets, this overwrites those that the parent has yet to read. */
	flood(g_a, g_b, &g_to_b);
	for (size_t i = 0; i < COUNT(g_sizes); i++) {
		next(g_a.tx, g_b.rx);
		next(g_b.rx, g_a.tx);
	}
	for (size_t i = 0; i < COUNT(g_sizes); i++)
		OK(memcmp(g_in[i], g_out[i], g_sizes[i]));
	drain(g_a, g_b, &g_to_b);
	drain(g_b, g_a, &g_to_a);
	TRUE(is_empty(g_a.tx) && is_empty(g_b.rx));
}

static void just_exits(void)
{
}

static void execs(void)
{
	OK(execl("/bin/sh", "sh", "-c", ":", NULL));
}

static void scribbles(void)
{
	for (size_t i = 0; i < COUNT(g_sizes); i++) {
		memset(g_out[i], 0, g_sizes[i]);
		OK(munmap(g_in[i], g_sizes[i]));
	}
}

static void closes(void)
{
	g_destroyed = 0;
	close_all();
	EQ(g_destroyed, 0);
}

static void opens_its_own(void)
{
	closes();
	open_all();
	start(200);
	finish();
	close_all();
}

static void survives(void (*body)(void), int fill)
{
	pid_t child;
	int status;

	start(fill);
	TRUE((child = fork()) >= 0);
	if (child == 0) {
		alarm(DEADLINE_S);
		body();
		exit(0);
	}
	EQ(waitpid(child, &status, 0), child);
	OK(status);
	finish();
	/* New contents in the same buffers, whose registrations are older than the fork. */
	start(fill + 10);
	finish();
}

static void child_leaves_objects_alone(void)
{
	survives(just_exits, 10);
	survives(execs, 30);
	survives(scribbles, 50);
}

static void child_closes_objects(void)
{
	survives(closes, 70);
	survives(opens_its_own, 90);
}

/* A child has none of its parent's threads, so to AddressSanitizer what they own looks leaked. */
const char *__lsan_default_suppressions(void)
{
	return "leak:ProgressThread>::construct";
}

int main(void)
{
	bool has_adapter;

	for (size_t i = 0; i < COUNT(g_sizes); i++) {
		int rights = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;

		g_out[i] = mmap(NULL, g_sizes[i], rights, flags, -1, 0);
		g_in[i] = mmap(NULL, g_sizes[i], rights, flags, -1, 0);
	}
	open_all();
	start(1);
	finish();
	PART(child_leaves_objects_alone());
	PART(child_closes_objects());
	has_adapter = !strncmp(g_rig.info->domain_attr->name, "efa_", 4);
	g_destroyed = 0;
	close_all();
	TRUE(g_destroyed > 0 || !has_adapter);
	return 0;
}
