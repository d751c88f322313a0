/* A process for each device, which it chooses by its place on its node. */
#include "common.h"
#include <mpi.h>

int main(int argc, char **argv) {
  variant = argv[argc - 1];
  int rank, size, device;
  MPI_Comm node;
  ncclUniqueId id;
  ncclComm_t comm;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_rank(node, &device);
  CHECK(cudaSetDevice(device));
  if (rank == 0) CHECK(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  CHECK(ncclCommInitRank(&comm, size, id, rank));
  float *data = filled(1);
  int is_early = is("barrier-first") && rank == 0;
  if (is_early) MPI_Barrier(MPI_COMM_WORLD); /* early */
  if (is("receive") && rank == 0) MPI_Recv(&device, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  CHECK(ncclAllReduce(data, data, N, ncclFloat, ncclSum, comm, 0));
  if (is("receive") && rank == 1) MPI_Send(&device, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
  expect(data, size);
  if (!is_early) MPI_Barrier(MPI_COMM_WORLD);
  CHECK(ncclCommDestroy(comm));
  MPI_Finalize();
}
