/* Allocates far more than it touches, and then touches all that it gets. */
#include "common.h"

int main(void) {
  void *untouched, *touched;
  int pieces = 0;
  CHECK(cudaMalloc(&untouched, 200ul << 30));
  CHECK(cudaMemset(untouched, 0, 200ul << 30));
  while (cudaMalloc(&touched, 16 << 20) == cudaSuccess) CHECK(cudaMemset(touched, ++pieces, 16 << 20));
  printf("got %d pieces\n", pieces);
}
