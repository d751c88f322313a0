/* Two forked processes. The argument picks a scene, and with `-faulty` after it, that scene's twin. */
#include "common.h"
#include <signal.h>
#include <sys/wait.h>

static int rank, is_faulty;
static ncclComm_t world;

static void await(ncclComm_t comm) {
  ncclResult_t state;
  do CHECK(ncclCommGetAsyncError(comm, &state)); while (state == ncclInProgress);
  CHECK(state);
}

static void two_communicators(void) {
  ncclComm_t comms[2] = {world};
  CHECK(ncclCommSplit(world, 0, -rank, &comms[1], NULL));
  cudaStream_t streams[2] = {new_stream(), new_stream()};
  float *data[2] = {filled(1), filled(2)};
  for (int k = 0; k < 2; k++) {
    int which = is_faulty && rank == 1 ? 1 - k : k;
    CHECK(ncclAllReduce(data[which], data[which], N, ncclFloat, ncclSum, comms[which], streams[which])); /* crossed */
  }
  CHECK(cudaDeviceSynchronize());
  /* A group of both on one stream follows what is before it there, and is followed by what comes after. */
  CHECK(ncclGroupStart());
  for (int k = 0; k < 2; k++) CHECK(ncclAllReduce(data[k], data[k], N, ncclFloat, ncclSum, comms[k], 0));
  CHECK(ncclGroupEnd());
  expect(data[1], 8);
  CHECK(ncclCommDestroy(comms[1]));
}

static void event(void) {
  cudaStream_t compute = new_stream(), communication = new_stream();
  cudaEvent_t ready;
  float *source = filled(rank + 1), *data = filled(0);
  CHECK(cudaEventCreate(&ready));
  CHECK(cudaMemcpyAsync(data, source, N * sizeof(float), cudaMemcpyDeviceToDevice, compute)); /* copy */
  CHECK(cudaEventRecord(ready, compute));
  if (!is_faulty) CHECK(cudaStreamWaitEvent(communication, ready, 0));
  CHECK(ncclAllReduce(data, data, N, ncclFloat, ncclSum, world, communication));
  CHECK(cudaDeviceSynchronize());
  expect(data, 3);
}

static void graph(void) {
  cudaStream_t stream = new_stream(), other = new_stream();
  cudaGraph_t captured;
  cudaGraphExec_t executable;
  float *data = filled(1);
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(ncclAllReduce(data, data, N, ncclFloat, ncclSum, world, stream)); /* captured */
  CHECK(cudaStreamEndCapture(stream, &captured));
  CHECK(cudaGraphInstantiate(&executable, captured, 0));
  for (int k = 0; k < 2; k++) CHECK(cudaGraphLaunch(executable, stream));
  if (is_faulty) CHECK(cudaMemsetAsync(data, 0, 4, other));
  CHECK(cudaDeviceSynchronize());
  expect(data, 4);
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaGraphDestroy(captured));
}

/* As in UCC: the group's kernel may not be on the stream yet when the event is recorded. */
static void nonblocking(void) {
  ncclComm_t comm;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  CHECK(ncclCommSplit(world, 0, rank, &comm, &config));
  await(comm);
  cudaStream_t stream = new_stream();
  cudaEvent_t done;
  float *mine = filled(rank), *theirs = filled(-1);
  CHECK(cudaEventCreate(&done));
  CHECK(ncclGroupStart());
  CHECK(ncclSend(mine, N, ncclFloat, 1 - rank, comm, stream));
  CHECK(ncclRecv(theirs, N, ncclFloat, 1 - rank, comm, stream));
  ncclResult_t state = ncclGroupEnd();
  if (state == ncclInProgress && !is_faulty) await(comm);
  CHECK(cudaEventRecord(done, stream)); /* record */
  await(comm);
  CHECK(cudaStreamSynchronize(stream));
  while (cudaEventQuery(done) == cudaErrorNotReady) {}
  expect(theirs, 1 - rank);
}

static void messages(void) {
  cudaStream_t stream = new_stream();
  float *mine = filled(rank), *theirs = filled(-1);
  for (int k = 0; k < 2; k++) {
    if (k == (is_faulty ? 0 : rank)) CHECK(ncclRecv(theirs, N, ncclFloat, 1 - rank, world, stream)); /* receive */
    else CHECK(ncclSend(mine, N, ncclFloat, 1 - rank, world, stream));
  }
  CHECK(cudaStreamSynchronize(stream));
  expect(theirs, 1 - rank);
}

/* Only one side has a group. NCCL answers that with an error if these are the first messages between the two. */
static void link_scene(void) {
  cudaStream_t stream = new_stream();
  float *mine = filled(rank), *theirs = filled(-1);
  int is_grouped = rank == 0 || !is_faulty;
  if (is_grouped) CHECK(ncclGroupStart());
  CHECK(ncclRecv(theirs, N, ncclFloat, 1 - rank, world, stream)); /* first message */
  CHECK(ncclSend(mine, N, ncclFloat, 1 - rank, world, stream));
  if (is_grouped) CHECK(ncclGroupEnd());
  CHECK(cudaStreamSynchronize(stream));
}

/* As when a job's time is up. */
static void leave(int signal) { _exit(signal != SIGTERM); }

static void unknown_call(void) {
  float *data = filled(0);
  CHECK(cudaMemset2D(data, 16, 0, 16, 2)); /* unknown */
}

int main(int argc, char **argv) {
  struct { const char *name; void (*run)(void); } scenes[] = {
    {"communicators", two_communicators}, {"event", event}, {"graph", graph}, {"nonblocking", nonblocking}, {"messages", messages},
    {"link", link_scene},
  };
  variant = argv[argc - 1];
  is_faulty = strstr(variant, "-faulty") != NULL;
  ncclUniqueId id;
  int devices, status = 0;
  CHECK(ncclGetUniqueId(&id));
  rank = fork() == 0;
  CHECK(cudaGetDeviceCount(&devices));
  CHECK(cudaSetDevice(rank % devices));
  CHECK(ncclCommInitRank(&world, 2, id, rank));
  if (strstr(variant, "told-to-end") && rank == 1) signal(SIGTERM, leave), raise(SIGTERM);
  for (int k = 0; k < 6; k++) if (is("all") || strstr(variant, scenes[k].name)) scenes[k].run();
  if (is("unknown")) unknown_call();
  CHECK(ncclCommDestroy(world));
  if (rank == 0) wait(&status);
  return status != 0;
}
