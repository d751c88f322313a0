/* The program's own kernels. One fills the half of a buffer that NCCL does not use, or in its twin, one element more. */
#include "common.h"

/* It is named as the runtime's own calls are, and must be left alone. */
extern "C" __attribute__((noinline)) void cudaCheck(void) { CHECK(cudaGetLastError()); }

static __global__ void scale(float *data, int count, float factor) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) data[i] = data[i] * factor + 1;
}

__constant__ float weights[2] = {0.5f, 0};
static __device__ int first_block = -1;

/* Sums a warp's values, which the host then reads from a variable too. */
static __global__ void sum(float *data) {
  float total = threadIdx.x * (weights[0] + weights[1]);
  for (int distance = warpSize / 2; distance > 0; distance /= 2) total += __shfl_xor_sync(~0u, total, distance);
  data[blockIdx.x * 32 + threadIdx.x] = total;
  if (atomicCAS(&first_block, -1, 7) == -1) printf("sum %6.1f of %d %s, 100%%\n", total, warpSize, "lanes");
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
    float half = 0.5f;
    int found = 0;
    CHECK(cudaMemcpyToSymbol(weights, &half, sizeof half, sizeof half));
    sum<<<2, 32>>>(data[d]);
    CHECK(cudaMemcpyFromSymbol(&found, first_block, sizeof found));
    expect(data[d], found == 7 ? 496 : -1);
  }
}
