/* A stand-in for libhsa-runtime64.so.1, with a CPU and one GPU. */

#include "accelerator.h"

enum { SUCCESS, ERROR = 0x1000, INVALID_ARGUMENT, OUT_OF_RESOURCES = 0x1008 };
enum { CPU = 10, GPU, GROUP_REGION = 20, FINE_REGION, COARSE_REGION };
enum { AGENT_INFO_DEVICE = 17, REGION_INFO_SEGMENT = 0, REGION_INFO_GLOBAL_FLAGS };

typedef struct { uint64_t handle; } handle_t;
typedef int visit_t(handle_t, void *);

struct pointer_info {
	uint32_t size, type;
	uint64_t agent_base, host_base, len, user_data;
	handle_t owner;
};

struct standin g_standin = { .is_thread_changed = never };

int hsa_init(void) { CALL; return is_asked("rocr") ? SUCCESS : OUT_OF_RESOURCES; }

int hsa_status_string(int status, const char **name)
{
	CALL;
	*name = status == OUT_OF_RESOURCES ? "HSA_STATUS_ERROR_OUT_OF_RESOURCES" : "HSA_STATUS_ERROR";
	return SUCCESS;
}

static int iterate(uint64_t first, uint64_t last, visit_t *visit, void *data)
{
	CALL;
	int status = SUCCESS;

	while (!status && first <= last)
		status = visit((handle_t){ first++ }, data);
	return status;
}

int hsa_iterate_agents(visit_t *visit, void *data) { return iterate(CPU, GPU, visit, data); }

int hsa_agent_iterate_regions(handle_t agent, visit_t *visit, void *data)
{
	return agent.handle == GPU ? iterate(GROUP_REGION, COARSE_REGION, visit, data) : INVALID_ARGUMENT;
}

int hsa_agent_get_info(handle_t agent, int name, uint32_t *value)
{
	CALL;
	return name == AGENT_INFO_DEVICE ? *value = agent.handle == GPU, SUCCESS : INVALID_ARGUMENT;
}

/* The flags of a region that is not global are undefined. */
int hsa_region_get_info(handle_t region, int name, uint32_t *value)
{
	CALL;
	if (name == REGION_INFO_SEGMENT)
		return *value = region.handle == GROUP_REGION ? 3 : 0, SUCCESS;
	return name == REGION_INFO_GLOBAL_FLAGS ? *value = region.handle == FINE_REGION ? 2 : 4, SUCCESS : INVALID_ARGUMENT;
}

int hsa_memory_allocate(handle_t region, size_t len, char **at)
{
	CALL;
	char *view;
	int fd;

	return region.handle == COARSE_REGION ? *at = alloc(len, 0, &view, &fd), SUCCESS : INVALID_ARGUMENT;
}

int hsa_memory_free(char *at) { CALL; return release(at), SUCCESS; }

static void *reach(uint64_t at, size_t len)
{
	struct allocation *it = find(at, len);

	return it ? it->view + (at - it->at) : (void *)at;
}

int hsa_memory_copy(uint64_t to, uint64_t from, size_t len)
{
	CALL;
	return count_copy() ? ERROR : (memcpy(reach(to, len), reach(from, len), len), SUCCESS);
}

int hsa_amd_pointer_info(uint64_t at, struct pointer_info *info, void *allocator, void *count, void *agents)
{
	CALL;
	struct allocation *it = find(at, 1);

	if (info->size < sizeof *info || allocator || count || agents)
		return INVALID_ARGUMENT;
	if ((info->type = !!it))
		*info = (struct pointer_info){ sizeof *info, 1, it->at, 0, it->len, 0, { GPU } };
	return SUCCESS;
}

int hsa_amd_portable_export_dmabuf(uint64_t at, size_t len, int *fd, uint64_t *offset)
{
	CALL;
	return g_standin.exports_dmabuf && (*fd = open_range(at, len, offset)) >= 0 ? SUCCESS : ERROR;
}

int hsa_amd_portable_close_dmabuf(int fd) { CALL; return close(fd) ? ERROR : SUCCESS; }
