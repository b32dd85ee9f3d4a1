/* Two processes echo verified payloads of every size class. Then one is killed. */

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "rig.h"

#define LARGEST ((4 << 20) + 1)

static const size_t g_sizes[] = {
	0, 1, 8, 4096, 4097, 8928, 16384, 20000, 65536, 65537, 1 << 20, LARGEST,
};
static unsigned char g_out[LARGEST], g_in[LARGEST + 1];
static struct node g_node;
static fi_addr_t g_peer;

static void meet(struct rig rig, int socket)
{
	char name[ADDR_LEN];
	size_t len = sizeof(name);

	g_node = node_open(rig);
	OK(fi_getname(&g_node.ep->fid, name, &len));
	EQ(write(socket, name, len), len);
	EQ(recv(socket, name, len, MSG_WAITALL), len);
	EQ(fi_av_insert(rig.av, name, 1, &g_peer, 0, NULL), 1);
}

static void fill(size_t size, uint32_t seed)
{
	for (size_t i = 0; i < size; i++)
		g_out[i] = (seed = seed * 1664525 + 1013904223) >> 24;
}

static void send_one(size_t size, void *desc, uint32_t seed)
{
	fill(size, seed);
	POST(fi_tsend(g_node.ep, g_out, size, desc, g_peer, seed, NULL), g_node.tx, NULL);
	EQ(next(g_node.tx, NULL).flags, FI_SEND | FI_TAGGED);
}

static void receive_one(size_t size, uint32_t seed)
{
	memset(g_in, 0x55, size + 1);
	OK(fi_trecv(g_node.ep, g_in, size + 1, NULL, g_peer, seed, 0, NULL));
	EQ(next(g_node.rx, NULL).len, size);
	fill(size, seed);
	TRUE(!memcmp(g_in, g_out, size) && g_in[size] == 0x55);
}

/* One process sends from registered memory, and the other does not. */
static void echo(bool is_first, void *desc)
{
	for (uint32_t i = 0; i < 2 * COUNT(g_sizes); i++) {
		if (i % 2 == is_first)
			receive_one(g_sizes[i / 2], i);
		else
			send_one(g_sizes[i / 2], desc, i);
	}
}

static void killed_peer_fails_the_send(pid_t child)
{
	struct fi_cq_err_entry error;
	int status;

	/* Nothing receives it, so it is outstanding when its peer dies. */
	POST(fi_tsend(g_node.ep, g_out, LARGEST, NULL, g_peer, 999, CONTEXT(1)), g_node.tx, NULL);
	TRUE(is_empty(g_node.tx));
	OK(kill(child, SIGKILL));
	EQ(waitpid(child, &status, 0), child);
	TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);

	error = next_error(g_node.tx, NULL);
	TRUE(error.op_context == CONTEXT(1));
	TRUE((error.err == FI_ECONNABORTED && error.prov_errno == 8) ||
	     (error.err == FI_ENOTCONN && error.prov_errno == 9));
	TRUE(strstr(fi_cq_strerror(g_node.tx, error.prov_errno, error.err_data, NULL, 0),
		    "(peer fi_addr_efa://"));

	/* Failures that depend on the peer come through the queue, even for an inject. */
	POST(fi_tinject(g_node.ep, "x", 1, g_peer, 0), g_node.tx, NULL);
	char mine[9] = "xxxxxxxxx";
	struct fi_cq_tagged_entry entry;

	error = (struct fi_cq_err_entry){ .err_data = mine, .err_data_size = 8 };
	EQ(await(g_node.tx, NULL, &entry, NULL), -FI_EAVAIL);
	EQ(fi_cq_readerr(g_node.tx, &error, 0), 1);
	TRUE(error.prov_errno && error.err_data == mine && error.err_data_size == 8);
	TRUE(strlen(mine) == 7 && mine[8] == 'x');
}

int main(void)
{
	struct fid_mr *mr;
	struct rig rig;
	int sockets[2];
	pid_t child;
	char byte;

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	TRUE((child = fork()) >= 0);
	OK(close(sockets[child != 0]));
	rig = rig_open(FI_THREAD_DOMAIN);
	meet(rig, sockets[child == 0]);
	if (child == 0) {
		echo(false, NULL);
		EQ(write(sockets[1], "", 1), 1);
		/* Until it is killed, or the parent has failed. */
		return read(sockets[1], &byte, 1) != 1;
	}

	OK(fi_mr_reg(rig.domain, g_out, sizeof(g_out), FI_SEND, 0, 0, 0, &mr, NULL));
	echo(true, fi_mr_desc(mr));
	EQ(read(sockets[0], &byte, 1), 1);
	killed_peer_fails_the_send(child);
	node_close(g_node);
	OK(fi_close(&mr->fid));
	rig_close(rig);
	return 0;
}
