/* Measures the CPU's peak floating-point throughput. spin() runs independent multiply-adds on the
 * widest available vectors, and returns the number of floating-point operations. */
#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { CHAINS = 12, ROUNDS = 1000000 };
typedef float Floats __attribute__((vector_size(4 * LANES)));

volatile Floats unknown;

double spin(void) {
  const Floats factor = unknown, term = unknown;
  Floats sums[CHAINS];
  for (int c = 0; c < CHAINS; ++c) sums[c] = unknown;
  for (int round = 0; round < ROUNDS; ++round) {
#pragma GCC unroll 12
    for (int c = 0; c < CHAINS; ++c) sums[c] = sums[c] * factor + term;
  }
  for (int c = 0; c < CHAINS; ++c) unknown = sums[c];
  return 2.0 * LANES * CHAINS * ROUNDS;
}
