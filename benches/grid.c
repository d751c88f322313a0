/* The calls of grid.sched in MPI, for SimGrid's SMPI. Usage: grid STEPS */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TENSOR_RANKS = 8, WARM_UP_STEPS = 2 };

/* Sums a 1 from each member, and returns when the result is there, as all_reduce and sync do. */
static void count_members(MPI_Comm comm, int expected) {
  double mine = 1, all = 0;
  MPI_Allreduce(&mine, &all, 1, MPI_DOUBLE, MPI_SUM, comm);
  if (all != expected) MPI_Abort(MPI_COMM_WORLD, 1);
}

static void take_steps(int steps, MPI_Comm tensor, MPI_Comm data, int ranks) {
  while (steps-- > 0) {
    count_members(tensor, TENSOR_RANKS);
    count_members(data, ranks / TENSOR_RANKS);
  }
}

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Comm tensor, data;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Comm_split(MPI_COMM_WORLD, rank / TENSOR_RANKS, rank, &tensor);
  MPI_Comm_split(MPI_COMM_WORLD, rank % TENSOR_RANKS, rank, &data);
  take_steps(WARM_UP_STEPS, tensor, data, ranks);

  /* SMPI leaves clock() real, and all ranks share one process: this is the simulator's own time. */
  clock_t start = clock();
  take_steps(atoi(argv[1]), tensor, data, ranks);
  if (rank == 0) printf("seconds in the loop: %f\n", (double)(clock() - start) / CLOCKS_PER_SEC);

  MPI_Comm_free(&data);
  MPI_Comm_free(&tensor);
  return MPI_Finalize();
}
