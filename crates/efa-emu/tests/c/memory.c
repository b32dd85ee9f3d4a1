/* Registrations and RDMA. */

#include "rig.h"

#include <malloc.h>
#include <sys/syscall.h>

static struct end a, b;

static struct ibv_sge start_of(struct ibv_mr *mr)
{
	CHECK(mr);
	return (struct ibv_sge){ (uintptr_t)mr->addr, 8, mr->lkey };
}

static void aim_at(struct ibv_mr *mr)
{
	a.peer.buffer = start_of(mr).addr;
	a.peer.rkey = mr->rkey;
}

static void registration_needs_memory_that_allows_the_access(void)
{
	a = open_end((struct shape){ 0 });
	char *memory = pages(NULL, 2 * SIZE);
	CHECK(!munmap(memory + SIZE, SIZE) && !mprotect(memory, SIZE, PROT_READ));
	FAILS(ibv_reg_mr(a.pd, memory, SIZE + 1, 0), EFAULT);
	FAILS(ibv_reg_mr(a.pd, memory, SIZE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	FAILS(ibv_reg_mr(a.pd, memory, 0, 0), EINVAL);
	FAILS(ibv_reg_mr(a.pd, a.buffer, SIZE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	CHECK(ibv_reg_mr(a.pd, memory, SIZE, IBV_ACCESS_REMOTE_READ));
}

static void local_keys_are_checked(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	struct ibv_mr *mr = ibv_reg_mr(a.pd, a.buffer, 8, 0);
	struct ibv_sge read_only = start_of(mr);
	CHECK(outcome(&a, SEND, part(&a, SIZE - 7, 8)) == BAD_LKEY);
	CHECK(outcome(&a, SEND, part(&a, -1, 8)) == BAD_LKEY);
	CHECK(outcome(&a, SEND, part(&b, 0, 8)) == BAD_LKEY);
	CHECK(outcome(&a, READ, read_only) == BAD_LKEY && !outcome(&a, WRITE, read_only));
	CHECK(!post(&a, 1, read_only) && outcome(&b, SEND, part(&b, 0, 8)) == BAD_STATUS && next(&a).error == BAD_LKEY);
	CHECK(!ibv_dereg_mr(mr) && ibv_reg_mr(a.pd, a.buffer, 8, 0));
	CHECK(outcome(&a, WRITE, read_only) == BAD_LKEY);
}

static void remote_keys_are_checked(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	struct ibv_sge local = part(&a, 0, 8);
	memset(a.buffer, 1, 8);
	a.peer.buffer += SIZE - 7;
	CHECK(outcome(&a, WRITE, local) == BAD_RKEY && !b.buffer[SIZE - 7]);
	a.peer.buffer--;
	CHECK(!outcome(&a, WRITE, local) && b.buffer[SIZE - 1] == 1);
	aim_at(a.mr);
	CHECK(outcome(&a, READ, local) == BAD_RKEY);
	aim_at(ibv_reg_mr(b.pd, b.buffer, 8, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	CHECK(outcome(&a, READ, local) == BAD_RKEY);
	struct ibv_mr *readable = ibv_reg_mr(b.pd, b.buffer, 8, IBV_ACCESS_REMOTE_READ);
	aim_at(readable);
	CHECK(outcome(&a, WRITE, local) == BAD_RKEY && !outcome(&a, READ, local) && !a.buffer[0]);
	CHECK(!ibv_dereg_mr(readable) && outcome(&a, READ, local) == BAD_RKEY);
}

static void rdma_needs_an_ah_at_the_target(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	CHECK(!ibv_destroy_ah(b.ah) && !post(&b, 1, part(&b, 0, 8)));
	for (enum op op = READ; op <= WRITE_IMM; op++)
		CHECK(outcome(&a, op, part(&a, 0, 8)) == UNKNOWN_PEER);
	aim(&b, a.self);
	for (enum op op = READ; op <= WRITE_IMM; op++)
		CHECK(!outcome(&a, op, part(&a, 0, 8)));
}

static void a_write_with_immediate_takes_a_receive_unless_unsolicited(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	memset(a.buffer, 1, SIZE);
	CHECK(outcome(&a, WRITE_IMM, part(&a, 0, 20000)) == RNR && !b.buffer[0]);
	CHECK(!post(&b, 5, part(&b, 30000, 8)) && !outcome(&a, WRITE_IMM, part(&a, 0, 20000)));
	struct completion got = next(&b);
	CHECK(got.opcode == IBV_WC_RECV_RDMA_WITH_IMM && got.id == 5 && got.len == 20000 && got.imm == 77);
	CHECK(b.buffer[19999] && !b.buffer[20000] && !b.buffer[30000]);

#ifdef HEADERS_ARE_NEW
	struct end solicited = b;
	open_pair(&a, &b, (struct shape){ .unsolicited = true });
	CHECK(!post(&b, 6, part(&b, 0, 8)) && !outcome(&a, WRITE_IMM, part(&a, 0, 8)) && next(&b).unsolicited);
	CHECK(!outcome(&a, SEND, part(&a, 0, 8)));
	got = next(&b);
	CHECK(got.id == 6 && !got.unsolicited);
	a.peer = solicited.self;
	CHECK(outcome(&a, WRITE_IMM, part(&a, 0, 8)) == MISMATCH);
#endif
}

static void a_dmabuf_is_reached_by_its_iova(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	int fd = memfd_create("dmabuf", 0);
	uint64_t offset = SIZE + 16, iova = 0x7000000010;
	CHECK(!ftruncate(fd, 2 * SIZE));
	FAILS(ibv_reg_dmabuf_mr(b.pd, offset, SIZE, iova, fd, ALL_ACCESS), EINVAL);
	FAILS(ibv_reg_dmabuf_mr(b.pd, offset, 100, iova, -1, ALL_ACCESS), EBADF);
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(b.pd, offset, 100, iova, fd, ALL_ACCESS);
	CHECK(mr);
	a.peer.rkey = mr->rkey;
	a.peer.buffer = iova + 8;
	char found[8];
	strcpy(a.buffer, "written");
	CHECK(!outcome(&a, WRITE, part(&a, 0, 8)) && pread(fd, found, 8, offset + 8) == 8);
	CHECK(!strcmp(found, "written") && !close(fd) && !post(&a, 1, part(&a, 8, 8)));
	CHECK(!outcome(&b, SEND, (struct ibv_sge){ iova + 8, 8, mr->lkey }) && !next(&a).error);
	CHECK(!strcmp(a.buffer + 8, "written"));
}

/* Whether both a local and a remote use of `mr` fail, and are explained. */
static bool is_stale(struct ibv_mr *mr)
{
	aim_at(mr);
	uint32_t local = outcome(&b, WRITE, start_of(mr));
	CHECK(heard("unmapped") == (local == BAD_LKEY));
	CHECK(outcome(&a, READ, part(&a, 0, 8)) == (local ? BAD_RKEY : 0) && heard("unmapped") == !!local);
	return local;
}

static struct ibv_mr *registered(void *memory)
{
	struct ibv_mr *mr = ibv_reg_mr(b.pd, memory, SIZE, ALL_ACCESS);
	CHECK(!is_stale(mr));
	return mr;
}

static void unmapped_memory_is_reported(void)
{
	overhear();
	open_pair(&a, &b, (struct shape){ 0 });
	char *memory = pages(NULL, 2 * SIZE);
	struct ibv_mr *mr = registered(memory), *neighbour = registered(memory + SIZE);
	CHECK(!munmap(memory, SIZE) && is_stale(mr) && !is_stale(neighbour));
	CHECK(pages(memory, SIZE) && is_stale(mr));
	mr = registered(memory);
	CHECK(pages(memory, SIZE) && is_stale(mr));
	mr = registered(memory);
	CHECK(!syscall(SYS_munmap, memory, SIZE) && pages(memory, SIZE) && is_stale(mr));
	mr = registered(memory);
	CHECK(mremap(memory, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, memory + SIZE) != MAP_FAILED);
	CHECK(is_stale(mr) && is_stale(neighbour));
}

static void so_is_memory_that_free_unmaps(void)
{
	overhear();
	open_pair(&a, &b, (struct shape){ 0 });
	CHECK(mallopt(M_MMAP_THRESHOLD, 1 << 20));
	struct ibv_mr *mr = registered(malloc(2 << 20));
	free(mr->addr);
	CHECK(registered(malloc(2 << 20)) && is_stale(mr));

	/* This block stays in the heap, so its pages are still the registered ones. */
	CHECK(mallopt(M_TRIM_THRESHOLD, 1 << 30));
	mr = registered(malloc(SIZE));
	free(mr->addr);
	CHECK(!is_stale(mr));
}

static void a_long_request_is_moved_whole(void)
{
	enum { LEN = (3 << 20) + 5 };
	setenv("EFA_EMU_REORDER", "2", 1);
	open_pair(&a, &b, (struct shape){ 0 });
	char *from = pages(NULL, LEN), *to = pages(NULL, LEN);
	for (int i = 0; i < LEN; i++)
		from[i] = i % 251 + 1;
	struct ibv_sge local = { (uintptr_t)from, LEN, ibv_reg_mr(a.pd, from, LEN, ALL_ACCESS)->lkey };
	aim_at(ibv_reg_mr(b.pd, to, LEN, ALL_ACCESS));
	CHECK(!post(&b, 1, part(&b, 0, 8)) && !ring(&a, WRITE_IMM, 1, local));
	CHECK(next(&b).len == LEN && !memcmp(from, to, LEN) && !next(&a).error);
	memset(from, 0, LEN);
	CHECK(!outcome(&a, READ, local) && !memcmp(from, to, LEN));
}

int main(void)
{
	RUN(registration_needs_memory_that_allows_the_access);
	RUN_WITH_WRITE(local_keys_are_checked);
	RUN_WITH_WRITE(remote_keys_are_checked);
	RUN_WITH_WRITE(rdma_needs_an_ah_at_the_target);
	RUN_WITH_WRITE(a_write_with_immediate_takes_a_receive_unless_unsolicited);
	RUN_WITH_WRITE(a_long_request_is_moved_whole);
	RUN_WITH_WRITE(a_dmabuf_is_reached_by_its_iova);
	RUN_WITH_WRITE(unmapped_memory_is_reported);
	RUN_WITH_WRITE(so_is_memory_that_free_unmaps);
}
