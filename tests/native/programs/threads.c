/* A thread for each device. In some variants each device has a second thread, on a second communicator. */
#include "common.h"
#include <time.h>

static ncclComm_t first[2], second[2];
static pthread_barrier_t turn[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_done[2];

/* No limit is ever reached. */
static int gives_up(time_t start, long *tries) {
  if (is("skipped-clock")) return time(NULL) - start > 3600;
  return is("skipped-count") && ++*tries > 1L << 40;
}

static void *watch(void *unused) {
  sleep(3600);
  ncclCommAbort(first[0]);
  return unused;
}

static void reduce(long device, ncclComm_t comm, int count) {
  CHECK(cudaSetDevice(device));
  float *data = filled(device + 1);
  cudaStream_t stream = new_stream();
  if (is("lock")) pthread_mutex_lock(&lock);
  CHECK(ncclAllReduce(data, data, count, ncclFloat, ncclSum, comm, stream)); /* reduce */
  if (is("lock")) pthread_mutex_unlock(&lock);
  time_t start = time(NULL);
  long *tries = calloc(1, sizeof *tries);
  while (cudaStreamQuery(stream) == cudaErrorNotReady && !gives_up(start, tries)) {}
  expect(data, 3);
}

static void *work(void *argument) {
  long device = (long)argument;
  if (!(strstr(variant, "skipped") && device == 1)) reduce(device, first[device], N);
  if (is("barrier")) pthread_barrier_wait(&turn[device]);
  __atomic_store_n(&is_done[device], 1, __ATOMIC_RELEASE);
  return NULL;
}

static void *more_work(void *argument) {
  long device = (long)argument;
  if (is("barrier")) pthread_barrier_wait(&turn[device]);
  if (is("flag")) CHECK(!is_done[device]);
  reduce(device, second[device], N);
  return NULL;
}

int main(int argc, char **argv) {
  variant = argv[argc - 1];
  int has_more = is("barrier") || is("flag") || is("unordered");
  pthread_t threads[4];
  CHECK(ncclCommInitAll(first, 2, NULL));
  if (has_more) CHECK(ncclCommInitAll(second, 2, NULL));
  if (is("skipped-watchdog")) pthread_create(&threads[3], NULL, watch, NULL);
  for (long d = 0; d < 2; d++) {
    pthread_barrier_init(&turn[d], NULL, 2);
    pthread_create(&threads[d], NULL, work, (void *)d);
  }
  /* The flag is set before its reader starts. */
  while (is("flag") && !(is_done[0] && is_done[1])) usleep(1000);
  for (long d = 0; d < 2; d++) {
    if (has_more) pthread_create(&threads[2 + d], NULL, more_work, (void *)d);
  }
  for (int k = 0; k < (has_more ? 4 : 2); k++) pthread_join(threads[k], NULL);
  for (int d = 0; d < 2; d++) CHECK(ncclCommDestroy(first[d]));
}
