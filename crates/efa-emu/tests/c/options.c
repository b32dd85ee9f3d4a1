/* What each EFA_EMU_* variable does. */

#include "rig.h"

static struct end a, b;

#ifdef HEADERS_ARE_NEW
enum { KNOWN_CAPS = ~0 };
#else
enum { KNOWN_CAPS = 7 };
#endif

static void check_profile(const char *name, uint32_t part_id, uint32_t caps, int refused_access)
{
	setenv("EFA_EMU_PROFILE", name, 1);
	a = open_end((struct shape){ .no_rdma = true });
	struct ibv_device_attr device;
	struct efadv_device_attr efa;
	struct ibv_port_attr port;
	CHECK(!ibv_query_device(a.context, &device) && device.vendor_part_id == part_id);
	CHECK(!efadv_query_device(a.context, &efa, sizeof(efa)) && efa.device_caps == (caps & KNOWN_CAPS));
	CHECK(!ibv_query_port(a.context, 1, &port) && port.max_msg_sz == MTU);
	CHECK(ibv_reg_mr(a.pd, a.buffer, 8, refused_access == IBV_ACCESS_REMOTE_READ ? 0 : IBV_ACCESS_REMOTE_READ));
	if (refused_access) {
		FAILS(ibv_reg_mr(a.pd, a.buffer, 8, IBV_ACCESS_LOCAL_WRITE | refused_access), EOPNOTSUPP);
		FAILS(new_qp(&a, (struct shape){ 0 }), EOPNOTSUPP);
		
	}
}

static void profile_none(void)
{
	check_profile("none", 0xefa0, 6, IBV_ACCESS_REMOTE_READ);
}

static void profile_read(void)
{
	check_profile("read", 0xefa1, 7, IBV_ACCESS_REMOTE_WRITE);
}

static void profile_write(void)
{
	check_profile("write", 0xefa2, 31, 0);
}

static void a_bad_value_is_named(void)
{
	overhear();
	setenv("EFA_EMU_HOST", "left", 1);
	struct ibv_device **list = ibv_get_device_list(NULL);
	CHECK((!list || !*list) && heard("EFA_EMU_HOST=\"left\""));
}

static void reordering_overtakes_and_loses_nothing(void)
{
	enum { COUNT = 64 };
	setenv("EFA_EMU_REORDER", "1", 1);
	open_pair(&a, &b, (struct shape){ .depth = COUNT });
	ibv_wr_start(a.qpx);
	for (int i = 0; i < COUNT; i++) {
		CHECK(!post(&b, i, part(&b, i, 1)));
		a.buffer[i] = i;
		add(&a, SEND, i, part(&a, i, 1));
	}
	CHECK(!ibv_wr_complete(a.qpx));
	uint64_t sent = 0, received = 0, packets_moved = 0, receives_moved = 0, sends_moved = 0;
	for (uint64_t i = 0; i < COUNT; i++) {
		struct completion got = next(&b), done = next(&a);
		CHECK(!got.error && !done.error && (uint32_t)b.buffer[got.id] == got.imm);
		received |= 1ull << got.imm;
		sent |= 1ull << done.id;
		packets_moved += got.imm != got.id;
		receives_moved += got.id != i;
		sends_moved += done.id != i;
	}
	CHECK(!~sent && !~received && packets_moved && receives_moved && sends_moved);

	/* Nothing is held back until the next call. */
	CHECK(!ring(&a, WRITE, 0, part(&a, 0, COUNT)));
	while (memcmp(a.buffer, b.buffer, COUNT))
		usleep(100);
}

static int refusals(struct shape shape)
{
	int count = 0;
	open_pair(&a, &b, shape);
	for (int i = 0; i < 400; i++) {
		CHECK(!post(&b, i, part(&b, 0, 8)));
		for (uint32_t error; (error = outcome(&a, SEND, part(&a, 0, 8))); count++)
			CHECK(error == RNR && is_quiet(&b));
		CHECK(!next(&b).error);
	}
	return count;
}

static void injected_rnr_spares_those_who_retry_for_ever(void)
{
	setenv("EFA_EMU_RNR", "20%", 1);
	int count = refusals((struct shape){ 0 });
	CHECK(count > 50 && count < 150 && !refusals((struct shape){ .patient = true }));
}

static void any_status_can_be_injected(void)
{
	setenv("EFA_EMU_FAIL", "13:50%", 1);
	open_pair(&a, &b, (struct shape){ 0 });
	int count = 0;
	for (char i = 1; i <= 100; i++) {
		a.buffer[0] = i;
		uint32_t error = outcome(&a, WRITE, part(&a, 0, 1));
		CHECK(error == (b.buffer[0] == i ? 0 : UNRESPONSIVE));
		count += !!error;
	}
	CHECK(count > 25 && count < 75);
}

static void worlds_do_not_meet(void)
{
	int link[2];
	struct address peer;
	CHECK(!pipe(link));
	if (!child()) {
		char world[32];
		snprintf(world, sizeof(world), "other/%d", getpid());
		setenv("EFA_EMU_WORLD", world, 1);
		b = open_end((struct shape){ 0 });
		start_qp(&b, (struct shape){ 0 }, QKEY);
		CHECK(write(link[1], &b.self, sizeof(peer)) > 0);
		pause();
	}
	CHECK(read(link[0], &peer, sizeof(peer)) > 0);
	a = open_end((struct shape){ 0 });
	aim(&a, peer);
	CHECK(a.self.qpn == 0 && outcome(&a, SEND, part(&a, 0, 8)) == NO_QP);
}

static void stats_and_capture_tell_what_happened(void)
{
	enum { HEADER = 12, HEAD = 88, KEPT = 256 };
	char path[32], file[1024];
	int fd = memfd_create("capture", 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	setenv("EFA_EMU_CAPTURE", path, 1);
	setenv("EFA_EMU_STATS", "yes", 1);
	overhear();
	pid_t pid = child();
	if (!pid) {
		open_pair(&a, &b, (struct shape){ 0 });
		strcpy(a.buffer, "payload");
		CHECK(outcome(&a, SEND, part(&a, 0, 8)) == RNR && !outcome(&a, WRITE, part(&a, 0, 1000)));
		CHECK(!ibv_dereg_mr(a.mr));
		return;
	}
	join(pid);
	CHECK(heard("stats registrations=2 deregistrations=1 "));
	CHECK(read(fd, file, sizeof(file)) == HEADER + HEAD + 8 + HEAD + KEPT);
	char *send = file + HEADER, *write = send + HEAD + 8;
	CHECK(send[76] == RNR && send[80] == 77 && send[84] == 0 && !strcmp(send + HEAD, "payload"));
	CHECK(write[76] == 0 && write[84] == 2 && !strcmp(write + HEAD, "payload"));
}

int main(void)
{
	RUN(profile_none);
	RUN_WITH_WRITE(profile_read);
	RUN(profile_write);
	RUN(a_bad_value_is_named);
	RUN_WITH_WRITE(reordering_overtakes_and_loses_nothing);
	RUN(injected_rnr_spares_those_who_retry_for_ever);
	RUN_WITH_WRITE(any_status_can_be_injected);
	RUN(worlds_do_not_meet);
	RUN_WITH_WRITE(stats_and_capture_tell_what_happened);
}
