/* The provider's own declarations of the ABI, listed in abi.h, agree with libfabric's headers and ours. */

#include <stddef.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_efa.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include "upstream.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#if defined(HAS_WQ_CAPS) || FI_VERSION_GE(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), FI_VERSION(2, 7))
#define WITH_WQ_CAPS(check) check
#else
#define WITH_WQ_CAPS(check)
#endif

#define VALUE(name, value) _Static_assert((name) == (value), #name);
#define FIELD(type, field, offset, size)                         \
	_Static_assert(offsetof(struct type, field) == (offset) &&  \
		       sizeof(((struct type *)0)->field) == (size), #type "." #field);
/* No slot that a caller knows of lies beyond our table. */
#define TABLE(type, size) _Static_assert(sizeof(struct type) <= (size), #type);
#define NAME(name, text) _Static_assert(!__builtin_strcmp(name, text), #name);
#define SLOT(type, slot, offset, signature) \
	FIELD(type, slot, offset, 8)        \
	_Static_assert(__builtin_types_compatible_p(__typeof__(((struct type *)0)->slot), signature), #type "." #slot);

#if FI_MAJOR_VERSION >= 2
#define IN_V1(check)
#define IN_V2(check) check
#else
#define IN_V1(check) check
#define IN_V2(check)
#endif

#include "abi.h"

#if FI_MAJOR_VERSION * 100 + FI_MINOR_VERSION >= 205
FIELD(fi_domain_attr, max_cntr_value, 208, 8)
FIELD(fi_domain_attr, max_err_cntr_value, 216, 8)
#endif

/* The provider reads the ranges of atomics as those of RMA. */
FIELD(fi_ioc, addr, 0, 8)
FIELD(fi_ioc, count, 8, 8)
FIELD(fi_rma_ioc, addr, 0, 8)
FIELD(fi_rma_ioc, count, 8, 8)
FIELD(fi_rma_ioc, key, 16, 8)

/* The compiler has made the checks. */
int main(void)
{
	return 0;
}
