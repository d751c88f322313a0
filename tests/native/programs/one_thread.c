/* One thread drives all devices, on streams that the default stream orders. */
#include "common.h"

int main(int argc, char **argv) {
  variant = argv[argc - 1];
  int devices;
  ncclComm_t comms[8];
  cudaStream_t streams[8];
  float *data[8];
  CHECK(cudaGetDeviceCount(&devices));
  CHECK(ncclCommInitAll(comms, devices, NULL));
  for (int d = 0; d < devices; d++) {
    CHECK(cudaSetDevice(d));
    CHECK(cudaStreamCreate(&streams[d]));
    data[d] = filled(d + 1);
  }
  if (!is("ungrouped")) CHECK(ncclGroupStart());
  for (int d = is("skipped"); d < devices; d++)
    CHECK(ncclAllReduce(data[d], data[d], N, ncclFloat, ncclSum, comms[d], streams[d])); /* reduce */
  if (!is("ungrouped")) CHECK(ncclGroupEnd());
  for (int d = 0; d < devices; d++) {
    CHECK(cudaSetDevice(d));
    expect(data[d], devices * (devices + 1) / 2);
    CHECK(cudaFree(data[d]));
    if (is("finalize")) CHECK(ncclCommFinalize(comms[d])); /* finalize */
    CHECK(ncclCommDestroy(comms[d]));
  }
}
