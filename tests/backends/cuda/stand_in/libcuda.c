/* A libcuda.so.1 that only passes on the question through which NVIDIA's bindings find every other function. */
#include <stdint.h>

void *(*find_function)(const char *name, int version);

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  *function = find_function(name, version);
  if (status) *status = *function == 0;
  return 0;
}
