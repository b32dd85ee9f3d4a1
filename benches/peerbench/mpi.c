/*
 * mpi: peerbench's `lat` for an MPI library, with ranks 0 and 1 on cores 0 and 1.
 *
 * usage: mpiexec -n 2 mpi BYTES MILLISECONDS
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <rdma/fabric.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SAMPLES = 1 << 16, MORE = 0, LAST = 1 };

static int rank, size;
static char *out, *in;

/* Open MPI always asks to reach other hosts, which libfabric's shm cannot. This job has one. */
int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
	       const struct fi_info *hints, struct fi_info **info)
{
	__typeof__(fi_getinfo) *real = dlsym(RTLD_NEXT, "fi_getinfo");

	if (hints)
		((struct fi_info *)hints)->caps &= ~FI_REMOTE_COMM;
	return real(version, node, service, flags, hints, info);
}

/* Rank 0 chooses the tag. */
static int round_trip(int tag)
{
	MPI_Status status;

	if (rank == 0)
		MPI_Send(out, size, MPI_BYTE, 1, tag, MPI_COMM_WORLD);
	MPI_Recv(in, size, MPI_BYTE, !rank, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
	if (rank == 1)
		MPI_Send(out, size, MPI_BYTE, 0, status.MPI_TAG, MPI_COMM_WORLD);
	return status.MPI_TAG;
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median, over batches, of half a round trip. */
static double measure(double seconds)
{
	static double samples[MAX_SAMPLES];
	int count = 0, batch = size < 4096 ? 64 : 1;

	for (double end = MPI_Wtime() + seconds; count < 5 || (count < MAX_SAMPLES && MPI_Wtime() < end);) {
		double start = MPI_Wtime();

		for (int i = 0; i < batch; i++)
			round_trip(MORE);
		samples[count++] = (MPI_Wtime() - start) * 1e9 / batch / 2;
	}
	qsort(samples, count, sizeof *samples, ascending);
	return samples[count / 2];
}

static void need(int holds, const char *otherwise)
{
	if (holds)
		return;
	fprintf(stderr, "mpi: %s\n", otherwise);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv)
{
	cpu_set_t core;
	int ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	need(ranks == 2 && argc == 3 && (size = atoi(argv[1])) > 0 && atoi(argv[2]) > 0,
	     "usage: mpiexec -n 2 mpi BYTES MILLISECONDS");
	CPU_ZERO(&core);
	CPU_SET(rank, &core);
	need(!sched_setaffinity(0, sizeof core, &core), "cannot run on cores 0 and 1");
	need((out = malloc(size)) && (in = calloc(size, 1)), "out of memory");
	for (int i = 0; i < size; i++)
		out[i] = i % 251 + 1;

	if (rank == 0) {
		measure(atoi(argv[2]) / 4e3); /* a warm-up */
		printf("{\"test\":\"lat\",\"size\":%d,\"ns\":%.1f}\n", size, measure(atoi(argv[2]) / 1e3));
	}
	while (round_trip(LAST) != LAST)
		;
	need(!memcmp(in, out, size), "wrong payload");
	return MPI_Finalize();
}
