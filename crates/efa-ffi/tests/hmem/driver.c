/*
 * A stand-in for libcuda.so.1 with two GPUs. It is as strict as CUDA may be: a copy needs its
 * GPU's context on the calling thread, and moves no byte until it is waited for.
 */

#include "accelerator.h"

enum { SUCCESS, INVALID_VALUE, NO_DEVICE = 100, INVALID_CONTEXT = 201, ILLEGAL_ADDRESS = 700, NOT_SUPPORTED = 801 };
enum { CONTEXT = 1, MEMORY_TYPE = 2, SYNC_MEMOPS = 6, IS_MANAGED = 8, DEVICE_ORDINAL = 9, TYPE_HOST = 1, TYPE_DEVICE = 2, RELAXED = 2 };
enum { CTX_MAP_HOST = 8, CTX_SYNC_MEMOPS = 0x80 };

struct context {
	int gpu;
	unsigned flags;
	/* Its one allocation, unless it is a primary context. */
	char *memory;
};

struct copy {
	struct copy *next;
	struct allocation *allocation;
	void *to;
	const void *from;
	size_t len;
	/* The event that was recorded next, which reports the status. */
	struct event *event;
	int status;
};

/* `started` and `ended` count its copies. */
struct stream { struct context *context; struct copy *first, **last; long started, ended; int status; };
struct event { struct context *context; struct stream *stream; long after; int status; };
struct pinned { struct pinned *next; char *at; size_t len; };

static struct context g_primary[2] = { { 0, CTX_MAP_HOST, NULL }, { 1, CTX_MAP_HOST, NULL } };
static struct pinned *g_pinned;
static __thread struct context *g_stack[8];
static __thread int g_depth;
static __thread unsigned g_capture_mode;

static struct context *current(void) { return g_depth ? g_stack[g_depth - 1] : NULL; }

static bool is_pinned(const char *at, size_t len)
{
	for (struct pinned *it = g_pinned; it; it = it->next)
		if (at >= it->at && at + len <= it->at + it->len)
			return true;
	return false;
}

static char *alloc_vmm(size_t len, int gpu, char **view, int *fd)
{
	LOCK;
	char *at = alloc(len, gpu, view, fd);

	g_allocations->is_vmm = true;
	return at;
}

static bool is_synced(const char *at)
{
	LOCK;
	struct allocation *it = find((uintptr_t)at, 1);

	return it->is_synced || g_primary[it->gpu].flags == (CTX_MAP_HOST | CTX_SYNC_MEMOPS);
}

static bool is_thread_changed(void) { return g_depth || g_capture_mode; }

struct standin g_standin = { .alloc_vmm = alloc_vmm, .is_synced = is_synced, .is_thread_changed = is_thread_changed };

int cuInit(unsigned flags)
{
	CALL;
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");

	return flags ? INVALID_VALUE : visible && !*visible ? NO_DEVICE : SUCCESS;
}

int cuGetErrorName(int status, const char **name)
{
	CALL;
	*name = status == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : status == NOT_SUPPORTED ? "CUDA_ERROR_NOT_SUPPORTED" : NULL;
	return *name ? SUCCESS : INVALID_VALUE;
}

int cuDeviceGetCount(int *count) { CALL; return *count = 2, SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { CALL; return *device = ordinal, SUCCESS; }
int cuDevicePrimaryCtxRetain(struct context **context, int device) { CALL; return *context = g_primary + device, SUCCESS; }
int cuCtxPushCurrent_v2(struct context *context) { CALL; return g_stack[g_depth++] = context, SUCCESS; }
int cuCtxPopCurrent_v2(struct context **context) { CALL; return g_depth ? *context = g_stack[--g_depth], SUCCESS : INVALID_CONTEXT; }
int cuCtxGetFlags(unsigned *flags) { CALL; return current() ? *flags = current()->flags, SUCCESS : INVALID_CONTEXT; }
int cuCtxSetFlags(unsigned flags) { CALL; return current() ? current()->flags = flags, SUCCESS : INVALID_CONTEXT; }

int cuCtxCreate_v2(struct context **context, unsigned flags, int device)
{
	CALL;
	*context = g_stack[g_depth++] = malloc(sizeof **context);
	**context = (struct context){ device, flags, NULL };
	return SUCCESS;
}

int cuCtxDestroy_v2(struct context *context)
{
	CALL;
	g_depth -= context == current();
	if (context->memory)
		release(context->memory);
	free(context);
	return SUCCESS;
}

int cuMemAlloc_v2(char **at, size_t len)
{
	CALL;
	char *view;
	int fd;

	if (!current())
		return INVALID_CONTEXT;
	*at = current()->memory = alloc(len, current()->gpu, &view, &fd);
	return SUCCESS;
}

int cuMemHostAlloc(void **at, size_t len, unsigned flags)
{
	CALL;
	struct pinned *it;

	if (!current() || flags)
		return INVALID_CONTEXT;
	*(it = malloc(sizeof *it)) = (struct pinned){ g_pinned, *at = malloc(len), len };
	g_pinned = it, g_standin.pinned++;
	return SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(unsigned *mode)
{
	CALL;
	unsigned old = g_capture_mode;

	g_capture_mode = *mode, *mode = old;
	return SUCCESS;
}

int cuPointerGetAttributes(unsigned count, unsigned *names, void **values, uint64_t at)
{
	CALL;
	struct allocation *it = find(at, 1);

	while (count--) {
		if (names[count] == MEMORY_TYPE)
			*(unsigned *)values[count] = it ? TYPE_DEVICE : is_pinned((char *)at, 1) ? TYPE_HOST : 0;
		else if (names[count] == DEVICE_ORDINAL)
			*(int *)values[count] = it ? it->gpu : -2;
		else if (names[count] == CONTEXT)
			*(struct context **)values[count] = it ? g_primary + it->gpu : NULL;
		else if (names[count] == IS_MANAGED)
			*(unsigned *)values[count] = 0;
		else
			return INVALID_VALUE;
	}
	return SUCCESS;
}

int cuPointerSetAttribute(const void *value, unsigned name, uint64_t at)
{
	CALL;
	struct allocation *it = find(at, 1);

	if (name != SYNC_MEMOPS || !it)
		return INVALID_VALUE;
	if (it->is_vmm)
		return NOT_SUPPORTED;
	it->is_synced = *(const unsigned *)value;
	return SUCCESS;
}

/* For the emulator, a dmabuf starts at its descriptor's position. */
int cuMemGetHandleForAddressRange(int *fd, uint64_t at, size_t len, unsigned type, unsigned long long flags)
{
	CALL;
	uint64_t offset;

	if (!current())
		return INVALID_CONTEXT;
	if (!find_in(at, len, GPU_PAGE) || (at | len) % getpagesize() || type != 1 || flags)
		return INVALID_VALUE;
	if (!g_standin.exports_dmabuf)
		return NOT_SUPPORTED;
	*fd = open_range(at, len, &offset);
	return lseek(*fd, offset, SEEK_SET) < 0 ? INVALID_VALUE : SUCCESS;
}

int cuStreamCreate(struct stream **stream, unsigned flags)
{
	CALL;
	if (!current() || flags != 1)
		return INVALID_CONTEXT;
	*stream = malloc(sizeof **stream);
	**stream = (struct stream){ .context = current(), .last = &(*stream)->first };
	return SUCCESS;
}

int cuEventCreate(struct event **event, unsigned flags)
{
	CALL;
	if (!current() || flags != 2)
		return INVALID_CONTEXT;
	*(*event = malloc(sizeof **event)) = (struct event){ .context = current() };
	return SUCCESS;
}

static int start(uint64_t at, void *host, size_t len, struct stream *stream, bool is_to_host)
{
	CALL;
	struct allocation *it = find(at, len);
	bool fails = count_copy();

	if (!it)
		return INVALID_VALUE;
	if (current() != g_primary + it->gpu || stream->context != current())
		return INVALID_CONTEXT;
	if (fails && !g_standin.fails_late)
		return ILLEGAL_ADDRESS;
	char *view = it->view + (at - it->at);
	struct copy *copy = malloc(sizeof *copy);

	*copy = (struct copy){
		NULL, it, is_to_host ? host : view, is_to_host ? view : host, len, NULL, fails ? ILLEGAL_ADDRESS : SUCCESS,
	};
	*stream->last = copy, stream->last = &copy->next, stream->started++, it->queued++;
	g_standin.pageable_copies += !is_pinned(host, len);
	if (++g_standin.queued > g_standin.most_queued)
		g_standin.most_queued = g_standin.queued;
	return SUCCESS;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, void *from, size_t len, struct stream *stream) { return start(to, from, len, stream, false); }
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t len, struct stream *stream) { return start(from, to, len, stream, true); }

int cuEventRecord(struct event *event, struct stream *stream)
{
	CALL;
	if (event->context != stream->context)
		return INVALID_CONTEXT;
	event->stream = stream, event->after = stream->started;
	for (struct copy *it = stream->first; it; it = it->next)
		if (!it->next)
			it->event = event;
	return SUCCESS;
}

/* Carries out the stream's copies up to number `until`, and takes the `status` that they leave. */
static int wait_for(struct stream *stream, long until, int *status)
{
	int result;

	if (g_capture_mode != RELAXED)
		return INVALID_VALUE;
	g_standin.waits++;
	for (; stream && stream->ended < until; stream->ended++) {
		struct copy *it = stream->first;

		memcpy(it->to, it->from, it->len);
		*(it->event ? &it->event->status : &stream->status) |= it->status;
		if (!(stream->first = it->next))
			stream->last = &stream->first;
		it->allocation->queued--, g_standin.queued--;
		free(it);
	}
	result = *status, *status = SUCCESS;
	return result;
}

int cuStreamSynchronize(struct stream *stream) { CALL; return wait_for(stream, stream->started, &stream->status); }
int cuEventSynchronize(struct event *event) { CALL; return wait_for(event->stream, event->after, &event->status); }
