/* A stand-in for libnrt.so.1. Like the real one, it cannot copy from its memory. */

#include "accelerator.h"

enum { SUCCESS, FAILURE, INVALID };

struct standin g_standin = { .is_thread_changed = never };

int nrt_get_total_nc_count(uint32_t *count) { CALL; return *count = is_asked("neuron") ? 2 : 0, SUCCESS; }

int nrt_memcpy_to_device(uint64_t to, const void *from, size_t len)
{
	CALL;
	struct allocation *it = find(to, len);

	if (count_copy() || !it)
		return FAILURE;
	memcpy(it->view + (to - it->at), from, len);
	return SUCCESS;
}

int nrt_get_dmabuf_fd_v2(uint64_t at, uint64_t len, int *fd, uint64_t *offset)
{
	CALL;
	return g_standin.exports_dmabuf && (*fd = open_range(at, len, offset)) >= 0 ? SUCCESS : INVALID;
}
