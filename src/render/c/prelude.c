 *
 * Build:  cc job.c -o job -I/usr/local/cuda/include -L/usr/local/cuda/lib64 -lnccl -lcudart -lpthread
 * Run:    ./job                 on one node, with a GPU for each rank
 *         srun ./job FOLDER     or mpirun or torchrun; FOLDER is empty, and all ranks see it
 *
 * It needs NCCL 2.28 or later, and 2.29 for a grow or a one-sided call.
 * Buffers start as zeros, and a `compute` only copies what it reads and fills what it writes.
 */
#define _GNU_SOURCE
#include <cuda_runtime.h>
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

@SIZES@

static int rank, device;
static const char *folder;
ncclUniqueId ids[COMMS];
ncclComm_t comms[COMMS];
cudaStream_t streams[STREAMS];
cudaEvent_t events[EVENTS];
cudaStream_t origins[GRAPHS];
cudaGraphExec_t graphs[GRAPHS];
ncclWindow_t windows[COMMS][BUFFERS];
pthread_t threads[THREADS];
char *buffers[BUFFERS], *privates[PRIVATES];
/* Without a launcher: the barriers, a file with no name for the ids, and a pipe that each rank holds open until it has finished. */
static pthread_barrier_t *barriers;
static FILE *id_file;
static int unfinished[2];
/* After a poll has timed out, the program is on its way to an abort, and launches no more. */
int given_up[COMMS];

static void fail(int line, const char *what) {
  fprintf(stderr, "rank %d, line %d: %s\n", rank, line, what);
  exit(1);
}

#define CUDA(call) do { cudaError_t e = (call); if (e != cudaSuccess) fail(__LINE__, cudaGetErrorString(e)); } while (0)
#define NCCL(call) do { ncclResult_t e = (call); if (e != ncclSuccess && e != ncclInProgress) fail(__LINE__, ncclGetErrorString(e)); } while (0)
/* Waits until `over` holds, or for so many milliseconds. */
#define WITHIN(ms, over) for (double end = now_ms() + (ms); !(over) && now_ms() < end;) usleep(100)

double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

char *allocate(size_t size, int is_window) {
  void *memory;
  if (is_window) NCCL(ncclMemAlloc(&memory, size + 1));
  else CUDA(cudaMalloc(&memory, size + 1));
  CUDA(cudaMemset(memory, 0, size + 1));
  return memory;
}

void begin_capture(int graph, cudaStream_t stream) {
  CUDA(cudaStreamBeginCapture(origins[graph] = stream, cudaStreamCaptureModeRelaxed));
}

void end_capture(int graph) {
  cudaGraph_t captured;
  CUDA(cudaStreamEndCapture(origins[graph], &captured));
  origins[graph] = NULL;
  CUDA(cudaGraphInstantiateWithFlags(&graphs[graph], captured, 0));
  CUDA(cudaGraphDestroy(captured));
}

/* Under a launcher, hosts share ids through files, each of which appears whole. */
static void put(const char *key, int member, const void *data, size_t size) {
  char path[4096], partial[4200];
  snprintf(path, sizeof path, "%s/%s-%d", folder, key, member);
  snprintf(partial, sizeof partial, "%s.partial", path);
  if (fopen(path, "rb")) fail(__LINE__, "the folder holds the files of an earlier run");
  FILE *file = fopen(partial, "wb");
  if (!file || fwrite(data, 1, size, file) != size || fclose(file) || rename(partial, path)) fail(__LINE__, "cannot write in the folder");
}

static void get(const char *key, int member, void *data, size_t size) {
  char path[4096];
  FILE *file;
  snprintf(path, sizeof path, "%s/%s-%d", folder, key, member);
  while (!(file = fopen(path, "rb"))) usleep(1000);
  if (fread(data, 1, size, file) != size) fail(__LINE__, "cannot read in the folder");
  fclose(file);
}

/* Under a launcher they meet through files too. */
void host_barrier(int barrier, const char *key, int me, int members) {
  char byte = 0;
  if (barriers) {
    pthread_barrier_wait(&barriers[barrier]);
    return;
  }
  put(key, me, &byte, 1);
  for (int member = 0; member < members; member++) get(key, member, &byte, 1);
}

/* A rank that has finished stays until the others say this, since they may still be receiving what it has sent.
 * An abort can wait for its process to end, so they say it before one too. */
void release_peers(void) {
  static char is_said;
  if (__atomic_exchange_n(&is_said, 1, __ATOMIC_SEQ_CST)) return;
  if (barriers) close(unfinished[1]);
  else put("end", rank, &is_said, 1);
}

/* In `id_file`, a byte after each id says that it is whole. */
void put_id(int comm, const ncclUniqueId *id) {
  off_t at = (off_t)comm * (sizeof *id + 1);
  if (!id_file) put("id", comm, id, sizeof *id);
  else if (pwrite(fileno(id_file), id, sizeof *id, at) != sizeof *id || pwrite(fileno(id_file), "1", 1, at + sizeof *id) != 1)
    fail(__LINE__, "cannot write an id");
}

ncclUniqueId get_id(int comm) {
  ncclUniqueId id;
  off_t at = (off_t)comm * (sizeof id + 1);
  char is_whole = 0;
  while (id_file && (pread(fileno(id_file), &is_whole, 1, at + sizeof id) != 1 || !is_whole)) usleep(1000);
  if (!id_file) get("id", comm, &id, sizeof id);
  else if (pread(fileno(id_file), &id, sizeof id, at) != sizeof id) fail(__LINE__, "cannot read an id");
  return id;
}

ncclUniqueId shared_id(int comm, int me) {
  ncclUniqueId id;
  if (me != 0) return get_id(comm);
  NCCL(ncclGetUniqueId(&id));
  put_id(comm, &id);
  return id;
}

ncclConfig_t config(int blocking) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking;
  return config;
}

/* Whether no call on it is in progress. An error counts as that only where the wait has a timeout. */
int is_ready(ncclComm_t comm, int is_timed) {
  ncclResult_t state = ncclSuccess;
  if (comm) NCCL(ncclCommGetAsyncError(comm, &state));
  if (!is_timed) NCCL(state);
  return state == ncclSuccess;
}

void await(ncclComm_t comm) {
  while (!is_ready(comm, 0)) usleep(100);
}

@RANKS@

static int number_in(const char *const names[]) {
  for (; *names; names++) if (getenv(*names)) return atoi(getenv(*names));
  return -1;
}

static int run(int local_rank) {
  int devices;
  CUDA(cudaGetDeviceCount(&devices));
  CUDA(cudaSetDevice(device = local_rank % devices));
  for (int k = 0; k < STREAMS; k++) CUDA(cudaStreamCreateWithFlags(&streams[k], cudaStreamNonBlocking));
  for (int k = 0; k < EVENTS; k++) CUDA(cudaEventCreateWithFlags(&events[k], cudaEventDisableTiming));
  ranks[rank]();
  /* The device cannot be waited for while a capture is open. */
  cudaGraph_t unused;
  for (int k = 0; k < GRAPHS; k++) if (origins[k]) cudaStreamEndCapture(origins[k], &unused);
  CUDA(cudaDeviceSynchronize());
  printf("rank %d has finished\n", rank);
  fflush(stdout);
  release_peers();
  char byte;
  if (barriers) _exit(read(unfinished[0], &byte, 1));
  for (int other = 0; other < RANKS; other++) if (!crashes[other]) get("end", other, &byte, 1);
  _exit(0);
}

int main(int argc, char **argv) {
  rank = number_in((const char *const[]){"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", NULL});
  if (argc > 1) {
    int local_rank = number_in((const char *const[]){"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID", NULL});
    if (rank < 0 || rank >= RANKS) fail(__LINE__, "with a folder, start one task for each rank under a launcher");
    folder = argv[1];
    return run(local_rank < 0 ? rank : local_rank);
  }
  if (rank > 0) fail(__LINE__, "under a launcher, name a folder that all ranks see");
  barriers = mmap(NULL, BARRIERS * sizeof *barriers, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (barriers == MAP_FAILED || pipe(unfinished) || !(id_file = tmpfile())) fail(__LINE__, "cannot make what the ranks share");
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  for (int k = 0; k < BARRIERS; k++) pthread_barrier_init(&barriers[k], &shared, barrier_members[k]);
  for (rank = 0; rank < RANKS; rank++) if (fork() == 0) return run(rank);
  close(unfinished[1]);
  int status, failed = 0;
  while (wait(&status) > 0) failed |= status != 0;
  return failed;
}
