/* The variables that the C fragments in the old docs assume. They are compiled, and not run. */

#include <rdma/fi_efa.h>
#include <stdio.h>

void query(struct fid_fabric *fabric)
{
#include "libfabric-1.c"
}

void dump(struct fid_ep *ep)
{
#include "troubleshooting-1.c"
}

void pages(struct fid_fabric *fabric, void *cache, size_t len, void *name, size_t name_len, void *desc,
	   size_t desc_len, void *their_name, size_t their_name_len, void *their_desc, size_t their_desc_len,
	   size_t page_len, uint32_t *our_pages, uint32_t *their_pages, size_t count, void *context)
{
	struct fid_efa_rails *rails;
	struct fi_efa_completion completion;
	struct fid_efa_rails_mr *mr;
	fi_addr_t peer;

#include "extensions-1.c"
}
