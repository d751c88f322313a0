/* Rank 1 fills its window, and rank 0 puts into it. Only a pipe may order the two. */
#include "common.h"
#include <sys/wait.h>

int main(int argc, char **argv) {
  variant = argv[argc - 1];
  ncclUniqueId id;
  ncclComm_t comm;
  ncclWindow_t window;
  void *data;
  int ends[2];
  char byte = 1;
  CHECK(pipe(ends));
  CHECK(ncclGetUniqueId(&id));
  int rank = fork() == 0;
  CHECK(cudaSetDevice(rank));
  CHECK(ncclCommInitRank(&comm, 2, id, rank));
  CHECK(ncclMemAlloc(&data, 4096));
  CHECK(ncclCommWindowRegister(comm, data, 4096, &window, NCCL_WIN_COLL_SYMMETRIC));
  if (rank == 1) CHECK(cudaMemset(data, 1, 4096));
  CHECK(cudaDeviceSynchronize());
  if (is("pipe")) CHECK((rank == 1 ? write(ends[1], &byte, 1) : read(ends[0], &byte, 1)) != 1);
  if (rank == 0) CHECK(ncclPutSignal(data, N, ncclFloat, 1, window, 0, 0, 0, 0, comm, 0)); /* put */
  else CHECK(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){1, 0, 0, 0}, comm, 0));
  CHECK(cudaDeviceSynchronize());
  CHECK(ncclCommDestroy(comm));
  wait(NULL);
}
