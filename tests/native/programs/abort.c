/* Rank 0 sends and then aborts, which can drop its data. A pipe or a flag may have told it that rank 1 has the data. */
#include "common.h"
#include <sys/mman.h>

int main(int argc, char **argv) {
  variant = argv[argc - 1];
  ncclUniqueId id;
  ncclComm_t comm;
  int ends[2];
  char byte = 1;
  volatile char *flag = is("flag") ? mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) : &byte;
  CHECK(pipe(ends));
  CHECK(ncclGetUniqueId(&id));
  int rank = fork() == 0;
  CHECK(cudaSetDevice(rank));
  CHECK(ncclCommInitRank(&comm, 2, id, rank));
  float *data = filled(rank);
  CHECK(rank == 0 ? ncclSend(data, N, ncclFloat, 1, comm, 0) : ncclRecv(data, N, ncclFloat, 0, comm, 0));
  CHECK(cudaDeviceSynchronize());
  if (rank == 1) *flag = write(ends[1], &byte, 1);
  if (is("pipe") && rank == 0) CHECK(read(ends[0], &byte, 1) != 1);
  while (!*flag) {}
  CHECK(ncclCommAbort(comm)); /* abort */
}
