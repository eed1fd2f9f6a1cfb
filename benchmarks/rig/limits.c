/* The machine's limits, in C of its own so that they owe nothing to the compiler under test.
   VECTOR_BYTES and CHAINS come from the command line. */
#include <stdint.h>
#if defined(__SSE2__)
#include <immintrin.h>
#endif

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

#if defined(__AVX512F__)
#define stream(to, value) _mm512_stream_ps((float *)(to), value)
#elif defined(__AVX__)
#define stream(to, value) _mm256_stream_ps((float *)(to), value)
#elif defined(__SSE2__)
#define stream(to, value) _mm_stream_ps((float *)(to), value)
#else
#define stream(to, value) (*(to) = (value))
#endif

/* Each thread does `steps` multiply-adds on each of CHAINS independent vectors. */
float multiply_add(int64_t steps, float factor) {
  float total = 0;
#pragma omp parallel reduction(+ : total)
  {
    vector sums[CHAINS];
#pragma GCC unroll 32
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = (vector){0} + (float)chain;
    for (int64_t step = 0; step < steps; step++) {
#pragma GCC unroll 32
      for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + factor;
    }
#pragma GCC unroll 32
    for (int chain = 1; chain < CHAINS; chain++) sums[0] += sums[chain];
    for (int lane = 0; lane < VECTOR_BYTES / 4; lane++) total += sums[0][lane];
  }
  return total;
}

enum { AHEAD = 4096 / VECTOR_BYTES };

void copy(vector *to, const vector *from, int64_t count) {
#pragma omp parallel for
  for (int64_t i = 0; i < count; i++) {
    __builtin_prefetch(from + i + AHEAD);
    to[i] = from[i];
  }
}

void copy_streaming(vector *to, const vector *from, int64_t count) {
#pragma omp parallel
  {
#pragma omp for nowait
    for (int64_t i = 0; i < count; i++) {
      __builtin_prefetch(from + i + AHEAD);
      stream(to + i, from[i]);
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
  }
}
