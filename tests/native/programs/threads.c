/* A thread for each device. In some variants each device has a second thread, on a second communicator. */
#include "common.h"
#include <signal.h>
#include <time.h>

static ncclComm_t first[2], second[2];
static pthread_barrier_t turn[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_done[2];
static _Atomic int ready;

static volatile sig_atomic_t has_rung;
static void ring(int signal) { has_rung = signal; }

/* No limit is ever reached. The count is far from any pointer, never in a register, and leaves the flags as they were. */
static int gives_up(time_t start, long **deep) {
  char is_over = 0;
  if (is("skipped-clock")) return time(NULL) - start > 3600;
  if (is("skipped-cycles")) return __builtin_ia32_rdtsc() == 0;
  if (is("skipped-count")) __asm__ volatile("addq $256, 0x8000(%1,%2,8); sets %0" : "=q"(is_over) : "r"(*deep), "r"(3L) : "memory");
  return is_over || has_rung;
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
  pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
  /* All four come to their launches together, however busy the machine is. */
  for (ready++; is("unordered") && ready < 4;) usleep(100);
  if (is("lock")) pthread_mutex_lock(&lock);
  CHECK(ncclAllReduce(data, data, count, ncclFloat, ncclSum, comm, stream)); /* reduce */
  if (is("lock")) pthread_mutex_unlock(&lock);
  time_t start = time(NULL);
  long *deep = calloc(1, 1 << 16);
  while (cudaStreamQuery(stream) == cudaErrorNotReady && !gives_up(start, &deep)) {
    /* Neither changes anything from lap to lap. */
    pthread_mutex_lock(&own), usleep(10), pthread_mutex_unlock(&own);
  }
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
  if (is("skipped-alarm")) signal(SIGALRM, ring), alarm(3600);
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
