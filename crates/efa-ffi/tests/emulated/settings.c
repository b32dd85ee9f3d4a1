/* The variables that shape an endpoint's use of the adapter reach it. */

#include "pair.h"

static void fetches_in_quarters(void)
{
	setenv("FI_EFA_INTER_READ_SEGMENT_SIZE", "256k", 1);
	pair_open();
	sends_register(1, 1);
	pair_close();
}

static void polls_take_two_completions(void)
{
	struct fi_cq_tagged_entry entries[8];

	setenv("FI_EFA_EFA_CQ_READ_SIZE", "2", 1);
	pair_open();
	for (size_t i = 0; i < COUNT(entries); i++) {
		OK(fi_recv(g_b.ep, g_in + i, 1, NULL, g_a.addr, NULL));
		OK(fi_inject(g_a.ep, "x", 1, g_b.addr));
	}
	for (ssize_t got, all = 0; all < (ssize_t)COUNT(entries); all += got > 0 ? got : 0)
		TRUE((got = fi_cq_read(g_b.rx, entries, COUNT(entries))) <= 2);
	pair_close();
}

/* One call posts as much of a medium message, of 8 packets, as the adapter's queue holds. */
static void posts_a_medium_message(void)
{
	pair_open();
	OK(fi_send(g_a.ep, g_out, 65536, NULL, g_b.addr, NULL));
}

/* The ends of each range, as the C provider takes them. */
static void carries_all_sizes(void)
{
	pair_open();
	for (size_t len = 16; len <= LEN; len *= 16)
		transfer(g_a, g_b, len, len % 251);
	pair_close();
}

static void takes_what_the_c_provider_takes(void)
{
	static const char *const values[] = { "0", "-1", "0x1000", "lots" };
	static const char *const variables[] = {
		"FI_EFA_TX_SIZE", "FI_EFA_RX_SIZE", "FI_EFA_TX_QUEUE_SIZE", "FI_EFA_CQ_SIZE",
		"FI_EFA_EFA_CQ_READ_SIZE", "FI_EFA_RX_WINDOW_SIZE", "FI_EFA_MAX_MEMCPY_SIZE",
		"FI_EFA_INTER_MAX_MEDIUM_MESSAGE_SIZE", "FI_EFA_INTER_READ_SEGMENT_SIZE",
		"FI_EFA_INTER_MIN_READ_MESSAGE_SIZE", "FI_EFA_INTER_MIN_READ_WRITE_SIZE",
		"FI_EFA_RUNT_SIZE", "FI_EFA_MR_CACHE_ENABLE", "FI_EFA_MR_MAX_CACHED_COUNT",
		"FI_EFA_MR_MAX_CACHED_SIZE", "FI_EFA_FORK_SAFE", "FI_EFA_TIMEOUT_INTERVAL",
		"FI_EFA_MAX_TIMEOUT", "FI_EFA_USE_UNSOLICITED_WRITE_RECV",
	};

	for (size_t i = 0; i < COUNT(values); i++) {
		for (size_t j = 0; j < COUNT(variables); j++)
			setenv(variables[j], values[i], 1);
		transcript(carries_all_sizes);
	}
}

int main(void)
{
	long with_room;

	EQ(count(transcript(fetches_in_quarters), " reads="), 4);
	transcript(polls_take_two_completions);
	with_room = count(transcript(posts_a_medium_message), " bytes=");
	setenv("FI_EFA_TX_QUEUE_SIZE", "2", 1);
	TRUE(count(transcript(posts_a_medium_message), " bytes=") < with_room);
	takes_what_the_c_provider_takes();
	return 0;
}
