/* A thread for each device. In some variants each device has a second thread, on a second communicator. */
#include "common.h"

static ncclComm_t first[2], second[2];
static pthread_barrier_t turn[2];
static volatile int is_done[2];

static void reduce(long device, ncclComm_t comm, int count) {
  CHECK(cudaSetDevice(device));
  float *data = filled(device + 1);
  cudaStream_t stream = new_stream();
  CHECK(ncclAllReduce(data, data, count, ncclFloat, ncclSum, comm, stream)); /* reduce */
  while (cudaStreamQuery(stream) == cudaErrorNotReady) {}
  expect(data, 3);
}

static void *work(void *argument) {
  long device = (long)argument;
  if (!(is("skipped") && device == 1)) reduce(device, first[device], N);
  if (is("barrier")) pthread_barrier_wait(&turn[device]);
  __atomic_store_n(&is_done[device], 1, __ATOMIC_RELEASE);
  return NULL;
}

static void *more_work(void *argument) {
  long device = (long)argument;
  if (is("barrier")) pthread_barrier_wait(&turn[device]);
  if (is("flag")) for (int k = 0; k < 20 || !__atomic_load_n(&is_done[device], __ATOMIC_ACQUIRE); k++) usleep(100);
  reduce(device, second[device], N);
  return NULL;
}

int main(int argc, char **argv) {
  variant = argv[argc - 1];
  int has_more = is("barrier") || is("flag") || is("unordered");
  pthread_t threads[4];
  CHECK(ncclCommInitAll(first, 2, NULL));
  if (has_more) CHECK(ncclCommInitAll(second, 2, NULL));
  for (long d = 0; d < 2; d++) {
    pthread_barrier_init(&turn[d], NULL, 2);
    pthread_create(&threads[d], NULL, work, (void *)d);
    if (has_more) pthread_create(&threads[2 + d], NULL, more_work, (void *)d);
  }
  for (int k = 0; k < (has_more ? 4 : 2); k++) pthread_join(threads[k], NULL);
  for (int d = 0; d < 2; d++) CHECK(ncclCommDestroy(first[d]));
}
