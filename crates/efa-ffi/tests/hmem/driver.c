/*
 * A stand-in for libcuda.so.1 with two GPUs. It is as strict as CUDA may be: a copy needs its
 * GPU's context on the calling thread, and moves no byte until its stream is waited for.
 */

#define _GNU_SOURCE
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

enum { SUCCESS, INVALID_VALUE, NO_DEVICE = 100, INVALID_CONTEXT = 201, ILLEGAL_ADDRESS = 700, NOT_SUPPORTED = 801 };
enum { MEMORY_TYPE = 2, SYNC_MEMOPS = 6, DEVICE_ORDINAL = 9, TYPE_DEVICE = 2, RELAXED = 2 };

static struct allocation {
	uint64_t at;
	size_t len;
	char *view;
	int gpu, fd;
	bool is_synced;
} g_allocations[16];
static int g_count;
/* Their addresses are the handles. */
static char g_contexts[2], g_streams[2];
static __thread void *g_context;
static __thread unsigned g_capture_mode;
static __thread struct { void *to; const void *from; size_t len; int status; } g_pending;

static struct allocation *find(uint64_t at, size_t len)
{
	for (struct allocation *it = g_allocations; it < g_allocations + g_count; it++)
		if (at >= it->at && at + len <= it->at + it->len)
			return it;
	return NULL;
}

static char *alloc(size_t len, int gpu, char **view, int *fd)
{
	char *at = mmap(NULL, len + getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (ftruncate(*fd = memfd_create("gpu", 0), len))
		abort();
	*view = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
	g_allocations[g_count++] = (struct allocation){ (uintptr_t)at, len, *view, gpu, *fd, false };
	return at;
}

static bool is_synced(const char *at) { return find((uintptr_t)at, 1)->is_synced; }
static bool is_thread_changed(void) { return g_context || g_capture_mode; }

struct standin g_standin = { .alloc = alloc, .is_synced = is_synced, .is_thread_changed = is_thread_changed };

int cuInit(unsigned flags)
{
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");

	return flags ? INVALID_VALUE : visible && !*visible ? NO_DEVICE : SUCCESS;
}

int cuGetErrorName(int status, const char **name)
{
	*name = status == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : NULL;
	return *name ? SUCCESS : INVALID_VALUE;
}

int cuDeviceGetCount(int *count) { return *count = 2, SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, SUCCESS; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = g_contexts + device, SUCCESS; }
int cuCtxPushCurrent_v2(void *context) { return g_context = context, SUCCESS; }
int cuCtxPopCurrent_v2(void **context) { return *context = g_context, g_context = NULL, SUCCESS; }

int cuThreadExchangeStreamCaptureMode(unsigned *mode)
{
	unsigned old = g_capture_mode;

	g_capture_mode = *mode, *mode = old;
	return SUCCESS;
}

int cuStreamCreate(void **stream, unsigned flags)
{
	if (!g_context || flags != 1)
		return INVALID_CONTEXT;
	*stream = g_streams + ((char *)g_context - g_contexts);
	return SUCCESS;
}

int cuPointerGetAttributes(unsigned count, unsigned *names, void **values, uint64_t at)
{
	struct allocation *it = find(at, 1);

	while (count--) {
		if (names[count] == MEMORY_TYPE)
			*(unsigned *)values[count] = it ? TYPE_DEVICE : 0;
		else if (names[count] == DEVICE_ORDINAL)
			*(int *)values[count] = it ? it->gpu : -2;
		else
			return INVALID_VALUE;
	}
	return SUCCESS;
}

int cuPointerSetAttribute(const void *value, unsigned name, uint64_t at)
{
	if (name != SYNC_MEMOPS || !find(at, 1))
		return INVALID_VALUE;
	find(at, 1)->is_synced = *(const unsigned *)value;
	return SUCCESS;
}

/* A memfd cannot start in the middle, so only a range from an allocation's start is exported. */
int cuMemGetHandleForAddressRange(int *fd, uint64_t at, size_t len, unsigned type, unsigned long long flags)
{
	struct allocation *it = find(at, len);

	if (!it || it->at != at || len % getpagesize() || type != 1 || flags)
		return INVALID_VALUE;
	if (!g_standin.exports_dmabuf)
		return NOT_SUPPORTED;
	*fd = dup(it->fd);
	return SUCCESS;
}

static int start(uint64_t at, void *host, size_t len, void *stream, bool is_to_host)
{
	struct allocation *it = find(at, len);
	long number = g_standin.copies++;
	bool fails = number >= g_standin.fail_from && number < g_standin.fail_until;

	if (!it)
		return INVALID_VALUE;
	if (g_context != g_contexts + it->gpu || stream != g_streams + it->gpu)
		return INVALID_CONTEXT;
	if (fails && !g_standin.fails_late)
		return ILLEGAL_ADDRESS;
	char *view = it->view + (at - it->at);

	g_pending.to = is_to_host ? host : view, g_pending.from = is_to_host ? view : host;
	g_pending.len = len, g_pending.status = fails ? ILLEGAL_ADDRESS : SUCCESS;
	return SUCCESS;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, void *from, size_t len, void *stream) { return start(to, from, len, stream, false); }
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t len, void *stream) { return start(from, to, len, stream, true); }

int cuStreamSynchronize(void *stream)
{
	if (!stream || g_capture_mode != RELAXED)
		return INVALID_VALUE;
	memcpy(g_pending.to, g_pending.from, g_pending.len);
	g_pending.len = 0;
	return g_pending.status;
}
