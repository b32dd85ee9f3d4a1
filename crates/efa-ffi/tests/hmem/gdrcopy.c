/* A stand-in for libgdrapi.so.2, which maps the memory of the stand-in for libcuda.so.1. */

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

#define GPU_PAGE (64 << 10)
#define COUNT(counter, step) __atomic_add_fetch(&g_cuda->counter, step, __ATOMIC_RELAXED)

struct pin { int fd; uint64_t offset; size_t len; char *start; };
typedef struct { struct pin *pin; } gdr_mh_t;

static struct standin *g_cuda;

void *gdr_open(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);

	return g_cuda = library ? dlsym(library, "g_standin") : NULL;
}

int gdr_pin_buffer(void *gdr, unsigned long at, size_t len, uint64_t token, uint32_t space, gdr_mh_t *handle)
{
	struct pin pin = { .len = len };

	if (!g_cuda->has_gdrcopy)
		return ENODEV;
	if (gdr != g_cuda || token || space || (at | len) % GPU_PAGE || (pin.fd = g_cuda->find(at, len, &pin.offset)) < 0)
		return EINVAL;
	*(handle->pin = malloc(sizeof pin)) = pin;
	COUNT(mappings, 1);
	return 0;
}

int gdr_unpin_buffer(void *gdr, gdr_mh_t handle)
{
	if (gdr != g_cuda || handle.pin->start)
		abort();
	close(handle.pin->fd), free(handle.pin);
	COUNT(mappings, -1);
	return 0;
}

int gdr_map(void *gdr, gdr_mh_t handle, void **start, size_t len)
{
	struct pin *pin = handle.pin;

	if (gdr != g_cuda || pin->start || len != pin->len)
		return EINVAL;
	*start = pin->start = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, pin->fd, pin->offset);
	return 0;
}

int gdr_unmap(void *gdr, gdr_mh_t handle, void *start, size_t len)
{
	if (gdr != g_cuda || start != handle.pin->start || len != handle.pin->len)
		abort();
	handle.pin->start = NULL;
	return munmap(start, len);
}

static int copy(struct pin *pin, const char *mapped, void *to, const void *from, size_t len)
{
	if (mapped < pin->start || mapped + len > pin->start + pin->len)
		abort();
	memcpy(to, from, len);
	COUNT(gdr_copies, 1);
	return 0;
}

int gdr_copy_to_mapping(gdr_mh_t handle, void *to, const void *from, size_t len) { return copy(handle.pin, to, to, from, len); }
int gdr_copy_from_mapping(gdr_mh_t handle, void *to, const void *from, size_t len) { return copy(handle.pin, from, to, from, len); }
