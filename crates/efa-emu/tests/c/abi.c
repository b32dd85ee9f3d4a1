/* efa-ibv's declarations of the ABI, listed in abi.h, agree with rdma-core's headers. */

#include <stddef.h>

#include <infiniband/efadv.h>

#define VALUE(name, value) _Static_assert((name) == (value), #name);
#define FIELD(type, field, offset, size)                            \
	_Static_assert(offsetof(struct type, field) == (offset) &&  \
		       sizeof(((struct type *)0)->field) == (size), #type "." #field);
#define BEFORE_CONTEXT(field, distance)                          \
	_Static_assert(offsetof(struct verbs_context, context) - \
		       offsetof(struct verbs_context, field) == (distance), #field);

#ifdef HEADERS_ARE_NEW
#define NEWER(check) check
#else
#define NEWER(check)
#endif

#include "abi.h"

/* efa-ibv or the emulator allocates or writes these whole. */
VALUE(sizeof(struct ibv_ah_attr), 32)
VALUE(sizeof(struct ibv_qp_attr), 144)
VALUE(sizeof(struct ibv_device_attr), 232)
VALUE(sizeof(struct ibv_wc), 48)

/* The compiler has made the checks. */
int main(void)
{
	return 0;
}
