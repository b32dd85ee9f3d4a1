/* The control calls of each object, with good arguments and bad. */

#include <pthread.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>

#include "rig.h"

static void address_vector(struct rig rig)
{
	struct node node = node_open(rig);
	char names[2][ADDR_LEN] = { 0 }, found[ADDR_LEN] = "", text[128];
	size_t len = 4;
	fi_addr_t addrs[2] = { 9, 9 };
	int errors[2] = { 9, 9 };

	EQ(fi_getname(&node.ep->fid, names[1], &len), -FI_ETOOSMALL);
	EQ(len, ADDR_LEN);
	OK(fi_getname(&node.ep->fid, names[1], &len));
	EQ(fi_av_insert(rig.av, names, 2, addrs, FI_SYNC_ERR, errors), 1);
	TRUE(addrs[0] == FI_ADDR_NOTAVAIL && errors[0] == FI_EINVAL);
	TRUE(addrs[1] == node.addr && errors[1] == 0);
	EQ(fi_av_insert(rig.av, names[1], 1, NULL, 0, NULL), 1);
	CRASHES_STOCK(EQ(fi_av_insert(rig.av, NULL, 1, addrs, 0, NULL), -FI_EINVAL));

	OK(fi_av_lookup(rig.av, node.addr, found, &len));
	OK(memcmp(found, names[1], ADDR_LEN));
	len = 8;
	TRUE(fi_av_straddr(rig.av, found, text, &len) == text && !strcmp(text, "fi_addr"));
	EQ(strlen(fi_av_straddr(rig.av, found, text, &len)) + 1, len);

	OK(fi_av_remove(rig.av, &node.addr, 1, 0));
	EQ(fi_av_remove(rig.av, &node.addr, 1, 0), -FI_EINVAL);
	EQ(fi_av_lookup(rig.av, node.addr, found, &len), -FI_EINVAL);
	CRASHES_STOCK(EQ(fi_inject(node.ep, "x", 1, node.addr), -FI_EINVAL));
	node_close(node);
}

static void memory_regions(struct rig rig)
{
	char buf[64] = "";
	struct iovec iov[2] = { { buf, 32 }, { buf + 32, 32 } };
	struct fi_mr_attr attr = { .mr_iov = iov, .iov_count = 1, .access = FI_RECV, .requested_key = 3 };
	struct fid_mr *mrs[3], *none;

	OK(fi_mr_reg(rig.domain, buf, 64, FI_SEND | FI_REMOTE_WRITE, 0, 1, 0, &mrs[0], CONTEXT(9)));
	OK(fi_mr_regv(rig.domain, iov, 1, FI_RECV, 0, 2, FI_HMEM_DEVICE_ONLY, &mrs[1], NULL));
	OK(fi_mr_regattr(rig.domain, &attr, 0, &mrs[2]));
	TRUE(mrs[0]->fid.context == CONTEXT(9));
	for (size_t i = 0; i < COUNT(mrs); i++) {
		TRUE(fi_mr_desc(mrs[i]));
		TRUE(i == 0 || fi_mr_key(mrs[i]) != fi_mr_key(mrs[0]));
	}
	for (size_t i = 0; i < COUNT(mrs); i++)
		OK(fi_close(&mrs[i]->fid));
	EQ(fi_mr_regv(rig.domain, iov, 2, FI_RECV, 0, 0, 0, &none, NULL), -FI_EINVAL);
	EQ(fi_mr_reg(rig.domain, NULL, 64, FI_RECV, 0, 0, 0, &none, NULL), -FI_EINVAL);
	EQ(fi_mr_reg(rig.domain, buf, 64, FI_RECV, 0, 0, FI_RMA_EVENT, &none, NULL), -FI_EBADFLAGS);
	attr.iface = FI_HMEM_CUDA;
	EQ(fi_mr_regattr(rig.domain, &attr, 0, &none), -FI_ENOSYS);
}

static void *write_event(void *eq)
{
	struct fi_eq_entry entry = { .data = 5 };

	EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
	return NULL;
}

static void event_queue(struct rig rig)
{
	struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC };
	struct fi_eq_err_entry error;
	struct fi_eq_entry entry;
	struct fid_eq *eq;
	struct fid_ep *ep;
	pthread_t writer;
	uint32_t event;

	OK(fi_eq_open(rig.fabric, &attr, &eq, NULL));
	EQ(fi_eq_sread(eq, &event, &entry, sizeof(entry), 1, 0), -FI_EAGAIN);
	OK(pthread_create(&writer, NULL, write_event, eq));
	EQ(fi_eq_sread(eq, &event, &entry, sizeof(entry), -1, FI_PEEK), sizeof(entry));
	OK(pthread_join(writer, NULL));
	EQ(fi_eq_read(eq, &event, &entry, 1, 0), -FI_ETOOSMALL);
	EQ(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), sizeof(entry));
	TRUE(event == FI_NOTIFY && entry.data == 5);
	EQ(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
	EQ(fi_eq_readerr(eq, &error, 0), -FI_EAGAIN);

	OK(fi_endpoint(rig.domain, rig.info, &ep, NULL));
	OK(fi_ep_bind(ep, &eq->fid, 0));
	EQ(fi_close(&eq->fid), -FI_EBUSY);
	OK(fi_close(&ep->fid));
	OK(fi_close(&eq->fid));
}

static void endpoint_setup(struct rig rig)
{
	struct rig other = rig_open(FI_THREAD_SAFE);
	struct fid_cq *cq = cq_open(rig, FI_CQ_FORMAT_MSG);
	struct fid_ep *ep;
	char name[ADDR_LEN];
	size_t len = sizeof(name);

	OK(fi_endpoint(rig.domain, rig.info, &ep, NULL));
	CRASHES_STOCK(EQ(fi_tinject(ep, "x", 1, 0, 0), -FI_EOPBADSTATE));
	CRASHES_STOCK(EQ(fi_recv(ep, name, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE));
	EQ(fi_getname(&ep->fid, name, &len), -FI_EOPBADSTATE);
	CRASHES_STOCK(EQ(fi_enable(ep), -FI_ENOAV));
	EQ(fi_ep_bind(ep, &other.av->fid, 0), -FI_EDOMAIN);
	EQ(fi_ep_bind(ep, &rig.domain->fid, 0), -FI_EINVAL);
	CRASHES_STOCK(EQ(fi_ep_bind(ep, NULL, 0), -FI_EINVAL));
	OK(fi_ep_bind(ep, &rig.av->fid, 0));
	EQ(fi_ep_bind(ep, &cq->fid, 0), -FI_EBADFLAGS);
	OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT));
	EQ(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT), -FI_EINVAL);
	CRASHES_STOCK(EQ(fi_enable(ep), -FI_ENOCQ));
	OK(fi_ep_bind(ep, &cq->fid, FI_RECV));
	OK(fi_enable(ep));
	EQ(fi_ep_bind(ep, &rig.av->fid, 0), -FI_EOPBADSTATE);

	EQ(fi_close(&cq->fid), -FI_EBUSY);
	EQ(fi_close(&rig.av->fid), -FI_EBUSY);
	EQ(fi_close(&rig.domain->fid), -FI_EBUSY);
	EQ(fi_close(&rig.fabric->fid), -FI_EBUSY);
	OK(fi_close(&ep->fid));
	OK(fi_close(&cq->fid));
	rig_close(other);
}

static void check_table(const void *table, size_t size_in_header)
{
	const uintptr_t *words = table;

	TRUE(words[0] >= size_in_header);
	for (size_t i = 1; i < words[0] / sizeof(*words); i++)
		TRUE(words[i]);
}

static void what_is_not_offered(struct rig rig)
{
	struct node node = node_open(rig);
	struct fi_cq_attr cq_attr = { .wait_obj = FI_WAIT_SET };
	struct fid_cntr *cntr = cntr_open(rig, FI_WAIT_NONE);
	struct fid_cq *cq;

#define FULL(table) check_table(table, sizeof(*(table)))
	FULL(rig.fabric->fid.ops), FULL(rig.fabric->ops), FULL(rig.domain->ops), FULL(rig.domain->mr);
	FULL(rig.av->ops), FULL(node.tx->ops), FULL(node.ep->ops), FULL(node.ep->cm);
	FULL(node.ep->msg), FULL(node.ep->tagged), FULL(node.ep->rma), FULL(node.ep->atomic);
	FULL(cntr->ops);
	CRASHES_STOCK(FULL(node.ep->collective));
	CRASHES_STOCK(EQ(fi_barrier(node.ep, node.addr, NULL), -FI_ENOSYS));
	OK(fi_close(&cntr->fid));
	EQ(fi_cq_open(rig.domain, &cq_attr, &cq, NULL), -FI_ENOSYS);
	CRASHES_STOCK(EQ(fi_cq_open(rig.domain, NULL, &cq, NULL), -FI_EINVAL));
	CRASHES_STOCK(EQ(fi_endpoint(rig.domain, rig.info, NULL, NULL), -FI_EINVAL));
	node_close(node);
}

int main(void)
{
	struct rig rig = rig_open(FI_THREAD_SAFE);

	PART(address_vector(rig));
	PART(memory_regions(rig));
	PART(event_queue(rig));
	PART(endpoint_setup(rig));
	PART(what_is_not_offered(rig));
	rig_close(rig);
	return 0;
}
