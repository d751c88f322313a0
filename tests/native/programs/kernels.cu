/* The program's own kernels. One fills the half of a buffer that NCCL does not use, or in its twin, one element more. */
#include "common.h"

/* It is named as the runtime's own calls are, and must be left alone. */
extern "C" __attribute__((noinline)) void cudaCheck(void) { CHECK(cudaGetLastError()); }

static __global__ void scale(float *data, int count, float factor) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) data[i] = data[i] * factor + 1;
}

int main(int argc, char **argv) {
  variant = argv[argc - 1];
  ncclComm_t comms[2];
  cudaStream_t streams[2];
  float *data[2];
  CHECK(ncclCommInitAll(comms, 2, NULL));
  for (int d = 0; d < 2; d++) {
    CHECK(cudaSetDevice(d));
    data[d] = filled(1), streams[d] = new_stream();
    int early = is("overlap");
    scale<<<2, 16, 0, streams[d]>>>(data[d], N / 2, 1);
    scale<<<3, 16>>>(data[d] + N / 2 - early, N / 2 + early, 3); /* kernel */
    cudaCheck();
  }
  CHECK(ncclGroupStart());
  for (int d = 0; d < 2; d++) CHECK(ncclAllReduce(data[d], data[d], N / 2, ncclFloat, ncclSum, comms[d], streams[d]));
  CHECK(ncclGroupEnd());
  for (int d = 0; d < 2; d++) {
    CHECK(cudaSetDevice(d));
    CHECK(cudaDeviceSynchronize());
    expect(data[d], 4);
  }
}
