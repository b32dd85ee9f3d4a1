/* The memory of a stand-in's accelerators. Each stand-in library includes this once. */

#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

#define GPU_PAGE (64ul << 10)
#define ROUND_UP(len, unit) (((len) + (unit) - 1) / (unit) * (unit))

/* Holds the library's lock until the end of the block. */
#define LOCK __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&g_lock)
/* Begins each of the runtime's functions. */
#define CALL LOCK; g_standin.calls++

struct allocation {
	struct allocation *next;
	uint64_t at;
	size_t len;
	char *view;
	int gpu, fd;
	bool is_vmm, is_synced;
	long queued;
};

extern struct standin g_standin;
static struct allocation *g_allocations;
static pthread_mutex_t g_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static inline void unlock(int *failure)
{
	if (*failure || pthread_mutex_unlock(&g_lock))
		abort();
}

static inline void misused(const char *what)
{
	fprintf(stderr, "stand-in: %s\n", what);
	abort();
}

static inline bool is_asked(const char *word)
{
	return getenv("EFA_TEST_STANDIN") && strstr(getenv("EFA_TEST_STANDIN"), word);
}

/* Returns the allocation that has the range, if its length is rounded up to `unit`. */
static inline struct allocation *find_in(uint64_t at, size_t len, size_t unit)
{
	struct allocation *it = g_allocations;

	while (it && !(at >= it->at && at + len <= it->at + ROUND_UP(it->len, unit)))
		it = it->next;
	return it;
}

static inline struct allocation *find(uint64_t at, size_t len) { return find_in(at, len, 1); }

static inline char *alloc(size_t len, int gpu, char **view, int *fd)
{
	LOCK;
	size_t span = ROUND_UP(len, GPU_PAGE);
	/* The addresses are never reused, and no allocation follows another directly. */
	void *reserved = mmap(NULL, span + 2 * GPU_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct allocation *it = malloc(sizeof *it);

	if (reserved == MAP_FAILED || !it || ftruncate(*fd = memfd_create("gpu", 0), span))
		misused("out of memory or descriptors");
	*view = mmap(NULL, span, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
	*it = (struct allocation){
		g_allocations, ROUND_UP((uintptr_t)reserved, GPU_PAGE), len, *view, gpu, *fd, false, false, 0,
	};
	g_allocations = it, g_standin.allocations++;
	return (char *)it->at;
}

static inline void release(char *at)
{
	LOCK;
	struct allocation **link = &g_allocations, *it;

	while (*link && (*link)->at != (uintptr_t)at)
		link = &(*link)->next;
	if (!(it = *link) || it->queued)
		misused("freeing memory that is not allocated, or is being copied");
	*link = it->next, g_standin.allocations--;
	munmap(it->view, ROUND_UP(it->len, GPU_PAGE)), close(it->fd), free(it);
}

/* The descriptor has a position of its own. */
static inline int open_range(uint64_t at, uint64_t len, uint64_t *offset)
{
	LOCK;
	struct allocation *it = find_in(at, len, GPU_PAGE);
	char path[32];

	if (!it)
		return -1;
	*offset = at - it->at;
	snprintf(path, sizeof path, "/proc/self/fd/%d", it->fd);
	return open(path, O_RDWR | O_CLOEXEC);
}

static inline int find_peer_memory(uint64_t at, uint64_t len, uint64_t *offset)
{
	return g_standin.has_peer_memory ? open_range(at, len, offset) : -1;
}

/* Counts a copy, and returns whether it is to fail. */
static inline bool count_copy(void)
{
	long number = g_standin.copies++;

	return number >= g_standin.fail_from && number < g_standin.fail_until;
}

static inline bool never(void) { return false; }

/* A child of a fork is not the thread that holds the lock. */
static inline void reset_lock(void) { g_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; }

__attribute__((constructor)) static void start_standin(void)
{
	bool (*add)(int (*)(uint64_t, uint64_t, uint64_t *)) = dlsym(RTLD_DEFAULT, "efa_emu_peer_memory_add");

	if (add && !add(find_peer_memory))
		misused("the emulator takes no more peer memory");
	pthread_atfork(NULL, NULL, reset_lock);
	g_standin.alloc = alloc, g_standin.free = release, g_standin.find = open_range;
	g_standin.exports_dmabuf = is_asked("dmabuf");
	g_standin.has_peer_memory = is_asked("peer-memory");
	g_standin.has_gdrcopy = is_asked("gdrcopy");
}
