/* Each program is right unless its argument names a fault. Lines that a finding must point at end in a word. */
#include <cuda_runtime.h>
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(call) do { int status = (call); if (status != 0) { fprintf(stderr, "line %d: error %d\n", __LINE__, status); exit(1); } } while (0)
#define N 64

static const char *variant = "";

static int is(const char *name) { return strcmp(variant, name) == 0; }

static float *filled(float value) {
  float host[N], *data;
  for (int i = 0; i < N; i++) host[i] = value;
  CHECK(cudaMalloc((void **)&data, sizeof host));
  CHECK(cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice));
  return data;
}

/* The program sees real values. A faulty one may see any. */
static void expect(const float *data, float value) {
  float host[N];
  CHECK(cudaMemcpy(host, data, sizeof host, cudaMemcpyDeviceToHost));
  if (host[0] == value && host[N - 1] == value) printf("right value\n");
  fflush(stdout);
}

static cudaStream_t new_stream(void) {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}
