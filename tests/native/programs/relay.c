/* Three forked processes. Rank 0 waits in NCCL for rank 1, which waits on a pipe for rank 2, which is late. */
#include "common.h"
#include <sys/wait.h>

int main(void) {
  ncclUniqueId id;
  ncclComm_t comm;
  int ends[2];
  char byte = 1;
  CHECK(pipe(ends));
  CHECK(ncclGetUniqueId(&id));
  int rank = fork() == 0 ? 1 : fork() == 0 ? 2 : 0;
  CHECK(cudaSetDevice(rank));
  CHECK(ncclCommInitRank(&comm, 3, id, rank));
  float *data = filled(rank);
  if (rank == 2) CHECK(sleep(5) || write(ends[1], &byte, 1) != 1);
  if (rank == 1) CHECK(read(ends[0], &byte, 1) != 1);
  if (rank < 2) CHECK(rank == 1 ? ncclSend(data, N, ncclFloat, 0, comm, 0) : ncclRecv(data, N, ncclFloat, 1, comm, 0));
  if (rank == 0) expect(data, 1);
  CHECK(cudaDeviceSynchronize());
  CHECK(ncclCommDestroy(comm));
  while (wait(NULL) > 0) {}
}
