/* What the emulator's tests share. They run on rdma-core 44, and with HEADERS_ARE_NEW on 65. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <infiniband/efadv.h>

#define CHECK(condition)                                                                      \
	do {                                                                                  \
		if (!(condition)) {                                                           \
			printf("%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno); \
			exit(1);                                                              \
		}                                                                             \
	} while (0)
#define FAILS(object, error) CHECK(!(object) && errno == (error))
#define RUN(test) run(#test, test)

/* rdma-core 44 has no RDMA write. */
#ifdef HEADERS_ARE_NEW
enum { HAS_WRITE = true };
#else
enum { HAS_WRITE = false };
#endif
#define RUN_WITH_WRITE(test) (HAS_WRITE ? RUN(test) : (void)0)

enum { SIZE = 64 << 10, DEPTH = 16, MTU = 8928, QKEY = 0x1234 };
enum { ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

/* vendor_err */
enum {
	FLUSHED = 1, QP_ERROR = 2, UNSUPPORTED = 3, BAD_AH = 4, BAD_LKEY = 5, LOCAL_LENGTH = 6, BAD_RKEY = 7,
	ABORTED = 8, NO_QP = 9, RNR = 10, REMOTE_LENGTH = 11, BAD_STATUS = 12, UNRESPONSIVE = 13,
	UNKNOWN_PEER = 14, UNREACHABLE = 15, MISMATCH = 18,
};

/* How to open an end. Zeros give an SRD queue pair with RDMA and three RNR retries. */
struct shape {
	bool ud, patient, unsolicited, no_rdma, channel;
	int adapter, depth, cqe;
};

/* All that a peer needs to know. */
struct address {
	union ibv_gid gid;
	uint32_t qpn, qkey, rkey;
	uint64_t buffer;
};

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qpx;
	struct ibv_mr *mr;
	char *buffer;
	struct address self, peer;
	struct ibv_ah *ah;
};

struct completion {
	uint64_t id;
	uint32_t status, error, opcode, len, imm, flags, src_qp, slid;
	int sgid_result;
	union ibv_gid sgid;
	bool unsolicited;
};

enum op { SEND, READ, WRITE, WRITE_IMM };

/* A child that does not outlive its parent or its deadline. */
static inline pid_t child(void)
{
	fflush(stdout);
	pid_t pid = fork();
	CHECK(pid >= 0);
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		alarm(60);
	}
	return pid;
}

static inline void join(pid_t pid)
{
	int status;
	CHECK(waitpid(pid, &status, 0) == pid && status == 0);
}

/* Each test has a process, so it can set options before its first call, and a world. */
static inline void run(const char *name, void (*test)(void))
{
	printf("%s\n", name);
	pid_t pid = child();
	if (!pid) {
		char world[32];
		snprintf(world, sizeof(world), "test-%d", getpid());
		setenv("EFA_EMU_WORLD", world, 1);
		test();
		exit(0);
	}
	join(pid);
}

static inline void overhear(void)
{
	CHECK(dup2(memfd_create("stderr", 0), 2) == 2);
}

/* Whether `text` has gone to standard error since it was last asked. */
static inline bool heard(const char *text)
{
	char said[4096] = "";
	CHECK(pread(2, said, sizeof(said) - 1, 0) >= 0 && !ftruncate(2, 0) && !lseek(2, 0, SEEK_SET));
	return strstr(said, text);
}

static inline char *pages(void *at, size_t len)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
	char *memory = mmap(at, len, PROT_READ | PROT_WRITE, flags, -1, 0);
	CHECK(memory != MAP_FAILED);
	return memory;
}

static inline struct ibv_context *adapter(int index)
{
	int count;
	struct ibv_device **list = ibv_get_device_list(&count);
	CHECK(list && index < count && !list[count]);
	struct ibv_context *context = ibv_open_device(list[index]);
	CHECK(context);
	ibv_free_device_list(list);
	return context;
}

static inline struct ibv_qp *new_qp(struct end *end, struct shape shape)
{
	uint32_t depth = shape.depth ?: DEPTH;
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = ibv_cq_ex_to_cq(end->cq), .recv_cq = ibv_cq_ex_to_cq(end->cq),
		.cap = { depth, depth, 2, 2, 32 },
		.qp_type = shape.ud ? IBV_QPT_UD : IBV_QPT_DRIVER, .sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = end->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	};
	if (shape.ud)
		return ibv_create_qp_ex(end->context, &attr);
	if (!shape.no_rdma)
		attr.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ |
				       HAS_WRITE * (IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM);
	struct efadv_qp_init_attr efa = { 0 };
#ifdef HEADERS_ARE_NEW
	efa.flags = shape.unsolicited * EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV ;
#endif
	return efadv_create_qp_ex(end->context, &attr, &efa, sizeof(efa));
}

static inline void bring_up(struct end *end, struct shape shape, uint32_t qkey)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = qkey };
	CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	attr.rnr_retry = shape.patient ? 7 : 3;
	CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | (shape.ud ? 0 : IBV_QP_RNR_RETRY)));
	CHECK(end->qpx = ibv_qp_to_qp_ex(end->qp));
	end->self.qpn = end->qp->qp_num;
	end->self.qkey = qkey;
}

static inline void start_qp(struct end *end, struct shape shape, uint32_t qkey)
{
	CHECK(end->qp = new_qp(end, shape));
	bring_up(end, shape, qkey);
}

static inline struct end open_end(struct shape shape)
{
	struct end end = { .context = adapter(shape.adapter), .buffer = pages(NULL, SIZE) };
	CHECK(end.pd = ibv_alloc_pd(end.context));
	if (shape.channel)
		CHECK(end.channel = ibv_create_comp_channel(end.context));
	struct ibv_cq_init_attr_ex attr = {
		.cqe = shape.cqe ?: 8192, .channel = end.channel,
		.wc_flags = IBV_WC_STANDARD_FLAGS,
	};
	struct efadv_cq_init_attr efa = { .wc_flags = EFADV_WC_EX_WITH_SGID | shape.unsolicited << 1 };
	CHECK(end.cq = efadv_create_cq(end.context, &attr, &efa, sizeof(efa)));
	CHECK(end.mr = ibv_reg_mr(end.pd, end.buffer, SIZE, shape.no_rdma ? IBV_ACCESS_LOCAL_WRITE : ALL_ACCESS));
	end.self = (struct address){ .rkey = end.mr->rkey, .buffer = (uintptr_t)end.buffer };
	CHECK(!ibv_query_gid(end.context, 1, 0, &end.self.gid));
	start_qp(&end, shape, QKEY);
	return end;
}

static inline struct ibv_ah *new_ah(struct end *end, union ibv_gid gid)
{
	return ibv_create_ah(end->pd, &(struct ibv_ah_attr){ .grh.dgid = gid, .is_global = 1, .port_num = 1 });
}

static inline void aim(struct end *end, struct address peer)
{
	end->peer = peer;
	CHECK(end->ah = new_ah(end, peer.gid));
}

static inline void open_pair(struct end *a, struct end *b, struct shape shape)
{
	*a = open_end(shape);
	*b = open_end(shape);
	aim(a, b->self);
	aim(b, a->self);
}

static inline struct ibv_sge part(struct end *end, size_t at, uint32_t len)
{
	return (struct ibv_sge){ (uintptr_t)end->buffer + at, len, end->mr->lkey };
}

static inline int post(struct end *end, uint64_t id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 }, *bad;
	return ibv_post_recv(end->qp, &wr, &bad);
}

/* Adds a request to the open batch. The immediate is its id. */
static inline void add(struct end *end, enum op op, uint64_t id, struct ibv_sge sge)
{
	struct address *to = &end->peer;
	end->qpx->wr_id = id;
	switch (op) {
	case SEND: ibv_wr_send_imm(end->qpx, id); break;
	case READ: ibv_wr_rdma_read(end->qpx, to->rkey, to->buffer); break;
	case WRITE: ibv_wr_rdma_write(end->qpx, to->rkey, to->buffer); break;
	case WRITE_IMM: ibv_wr_rdma_write_imm(end->qpx, to->rkey, to->buffer, id); break;
	}
	ibv_wr_set_sge_list(end->qpx, 1, &sge);
	ibv_wr_set_ud_addr(end->qpx, end->ah, to->qpn, to->qkey);
}

static inline int ring(struct end *end, enum op op, uint64_t id, struct ibv_sge sge)
{
	ibv_wr_start(end->qpx);
	add(end, op, id, sge);
	return ibv_wr_complete(end->qpx);
}

static inline int try_poll(struct end *end, struct completion *found)
{
	struct ibv_cq_ex *cq = end->cq;
	int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });
	if (error)
		return error;
	*found = (struct completion){
		.id = cq->wr_id, .status = cq->status, .error = ibv_wc_read_vendor_err(cq),
		.opcode = ibv_wc_read_opcode(cq), .len = ibv_wc_read_byte_len(cq),
		.imm = ibv_wc_read_imm_data(cq), .flags = ibv_wc_read_wc_flags(cq),
		.src_qp = ibv_wc_read_src_qp(cq), .slid = ibv_wc_read_slid(cq),
	};
	struct efadv_cq *efa = efadv_cq_from_ibv_cq_ex(cq);
	found->sgid_result = efadv_wc_read_sgid(efa, &found->sgid);
#ifdef HEADERS_ARE_NEW
	found->unsolicited = efa->wc_is_unsolicited && efadv_wc_is_unsolicited(efa);
#endif
	ibv_end_poll(cq);
	CHECK(!found->status == !found->error);
	return 0;
}

/* Returns when the device has done all that it can. */
static inline void quiesce(void)
{
	((void (*)(void))dlsym(RTLD_DEFAULT, "efa_emu_quiesce"))();
}

static inline bool is_quiet(struct end *end)
{
	quiesce();
	return try_poll(end, &(struct completion){ 0 }) == ENOENT;
}

static inline struct completion next(struct end *end)
{
	struct completion found;
	int error;
	while ((error = try_poll(end, &found)))
		CHECK(error == ENOENT);
	return found;
}

/* Carries out one request, and returns its vendor_err. */
static inline uint32_t outcome(struct end *end, enum op op, struct ibv_sge sge)
{
	CHECK(!ring(end, op, 77, sge));
	struct completion done = next(end);
	CHECK(done.id == 77 && done.len == 0);
	CHECK(done.opcode == (op >= WRITE ? IBV_WC_RDMA_WRITE : IBV_WC_SEND));
	return done.error;
}

static inline bool is_readable(struct end *end, int milliseconds)
{
	quiesce();
	return poll(&(struct pollfd){ end->channel->fd, POLLIN, 0 }, 1, milliseconds) == 1;
}

static inline void take_event(struct end *end)
{
	struct ibv_cq *cq;
	void *context;
	CHECK(!ibv_get_cq_event(end->channel, &cq, &context));
	CHECK(cq == ibv_cq_ex_to_cq(end->cq));
	ibv_ack_cq_events(cq, 1);
}
