/* Between processes that are stopped, asleep, killed or forked. */

#include "rig.h"

#include <sys/socket.h>

static struct end end;

/* Forks a partner on another emulated host. Both return with their ends aimed at each other. */
static pid_t partner(struct shape shape)
{
	int sockets[2];
	struct address peer;
	CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	pid_t pid = child();
	setenv("EFA_EMU_HOST", pid ? "1" : "2", 1);
	end = open_end(shape);
	int link = sockets[!pid];
	CHECK(write(link, &end.self, sizeof(peer)) > 0 && read(link, &peer, sizeof(peer)) > 0);
	CHECK(memcmp(&peer.gid, &end.self.gid, 16));
	aim(&end, peer);
	CHECK(write(link, "", 1) > 0 && read(link, &peer, 1) > 0);
	return pid;
}

static void await(pid_t pid, int state)
{
	CHECK(!waitid(P_PID, pid, &(siginfo_t){ 0 }, state | WNOWAIT));
}

static void a_stopped_target_takes_sends_and_rdma(void)
{
	enum { COUNT = 4096 };
	pid_t pid = partner((struct shape){ .depth = COUNT });
	if (!pid) {
		strcpy(end.buffer, "to read");
		for (int i = 0; i < COUNT; i++)
			CHECK(!post(&end, i, part(&end, MTU, MTU)));
		raise(SIGSTOP);
		CHECK(!strcmp(end.buffer, "written"));
		for (uint64_t i = 0; i < COUNT; i++)
			CHECK(next(&end).id == i && !strcmp(end.buffer + MTU, "written"));
		return;
	}
	await(pid, WSTOPPED);
	CHECK(!outcome(&end, READ, part(&end, 0, 8)) && !strcmp(end.buffer, "to read"));
	strcpy(end.buffer, "written");
	CHECK(!outcome(&end, WRITE, part(&end, 0, 8)));
	for (int i = 0; i < COUNT; i++)
		CHECK(!outcome(&end, SEND, part(&end, 0, MTU)));
	CHECK(outcome(&end, SEND, part(&end, 0, MTU)) == RNR && !kill(pid, SIGCONT));
	join(pid);
}

static struct completion sleep_for_next(void)
{
	for (struct completion found;; take_event(&end)) {
		CHECK(!ibv_req_notify_cq(ibv_cq_ex_to_cq(end.cq), 0));
		if (!try_poll(&end, &found))
			return found;
	}
}

static void blocked_threads_never_miss_a_completion(void)
{
	pid_t pid = partner((struct shape){ .channel = true, .patient = true });
	for (int round = 0; round < 1000; round++) {
		CHECK(!post(&end, 0, part(&end, 0, 8)) && !ring(&end, SEND, 1, part(&end, 8, 8)));
		struct completion first = sleep_for_next(), second = sleep_for_next();
		CHECK(!first.error && !second.error && first.id + second.id == 1);
	}
	if (pid)
		join(pid);
}

static void a_killed_target_has_no_qp(void)
{
	pid_t pid = partner((struct shape){ .patient = true });
	if (!pid)
		pause();
	CHECK(!outcome(&end, READ, part(&end, 0, 8)) && !ring(&end, SEND, 1, part(&end, 0, 8)));
	CHECK(is_quiet(&end) && !kill(pid, SIGKILL) && next(&end).error == ABORTED);
	await(pid, WEXITED);
	for (enum op op = SEND; op <= WRITE_IMM; op++)
		CHECK(outcome(&end, op, part(&end, 0, 8)) == NO_QP);
}

static void a_host_that_is_powered_off_stops_answering(void)
{
	setenv("EFA_EMU_POWER_OFF", "1", 1);
	setenv("EFA_EMU_ADAPTERS", "2", 1);
	pid_t pid = partner((struct shape){ 0 });
	if (!pid)
		pause();
	CHECK(!outcome(&end, READ, part(&end, 0, 8)) && !kill(pid, SIGKILL));
	await(pid, WEXITED);
	CHECK(outcome(&end, READ, part(&end, 0, 8)) == UNRESPONSIVE);
	struct end other = open_end((struct shape){ .adapter = 1 });
	aim(&other, end.peer);
	CHECK(outcome(&other, SEND, part(&other, 0, 8)) == UNREACHABLE);
}

static void killed_initiators_keep_nothing(void)
{
	struct shape shape = { .patient = true, .depth = 64 };
	end = open_end(shape);
	aim(&end, end.self);
	for (int i = 0; i < shape.depth; i++)
		CHECK(!post(&end, 0, part(&end, 0, 8)));
	for (int round = 0; round < 20; round++) {
		pid_t pid = child();
		if (!pid) {
			struct end own = open_end(shape);
			CHECK(own.self.qpn == end.self.qpn + 1);
			for (aim(&own, end.self);;)
				CHECK(!outcome(&own, WRITE_IMM, part(&own, 0, SIZE)));
		}
		for (int i = 0; i < 2 * shape.depth; i++)
			CHECK(next(&end).len == SIZE && !post(&end, 0, part(&end, 0, 8)));
		CHECK(!kill(pid, SIGKILL) && waitpid(pid, NULL, 0) == pid);
	}
	CHECK(!ibv_destroy_qp(end.qp) && !ibv_dereg_mr(end.mr));
}

static void a_forked_child_cannot_harm_its_parent(void)
{
	end = open_end((struct shape){ 0 });
	aim(&end, end.self);
	pid_t pid = child();
	if (!pid) {
		CHECK(ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
		CHECK(ibv_destroy_qp(end.qp) == EACCES && ibv_dereg_mr(end.mr) == EACCES);
		CHECK(!ibv_close_device(end.context) && !munmap(end.buffer, SIZE));
		return;
	}
	join(pid);
	CHECK(!outcome(&end, WRITE, part(&end, 0, 8)));
}

int main(void)
{
	RUN_WITH_WRITE(a_stopped_target_takes_sends_and_rdma);
	RUN(blocked_threads_never_miss_a_completion);
	RUN_WITH_WRITE(a_killed_target_has_no_qp);
	RUN(a_host_that_is_powered_off_stops_answering);
	RUN_WITH_WRITE(killed_initiators_keep_nothing);
	RUN_WITH_WRITE(a_forked_child_cannot_harm_its_parent);
}
