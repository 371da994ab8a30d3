/* Each function multiplies and adds in registers for `rounds`, and gives its count of operations.
   Twelve independent sums hide the instruction's latency. Compile with -march=native. */
#include <stdint.h>

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif

typedef float vector __attribute__((vector_size(BYTES)));

#define TWELVE(F, x) \
  F(0, x) F(1, x) F(2, x) F(3, x) F(4, x) F(5, x) F(6, x) F(7, x) F(8, x) F(9, x) F(10, x) F(11, x)
#define DECLARE(n, unused) vector sum##n = {0};
#define STEP(n, text) \
  __asm__ volatile(text : "+" REGISTER(sum##n), "=&" REGISTER(scratch) : REGISTER(operand));

/* In `text`, %0 is the sums, %1 is scratch, and %2 is both factors. */
#define PEAK(name, products_in_a_lane, text)                      \
  double name(int64_t rounds) {                                   \
    vector operand = {0}, scratch;                                \
    TWELVE(DECLARE, )                                             \
    for (int64_t n = 0; n < rounds; n++) { TWELVE(STEP, text) }   \
    return 2.0 * 12 * (BYTES / 4) * products_in_a_lane * rounds;  \
  }

#if defined(__aarch64__)
#define REGISTER "w"
PEAK(float32, 1, "fmla %0.4s, %2.4s, %2.4s")
#else
#define REGISTER "x"
PEAK(float32, 1, "vfmadd231ps %2, %2, %0")
#if defined(__AVX512BF16__)
PEAK(bfloat16, 2, "vdpbf16ps %2, %2, %0")
#endif
#if defined(__AVX512VNNI__)
PEAK(int16, 2, "vpdpwssd %2, %2, %0")
PEAK(int8, 4, "vpdpbusd %2, %2, %0")
#elif defined(__AVXVNNI__)
PEAK(int16, 2, "%{vex%} vpdpwssd %2, %2, %0")
PEAK(int8, 4, "%{vex%} vpdpbusd %2, %2, %0")
#else
PEAK(int16, 2, "vpmaddwd %2, %2, %1; vpaddd %1, %0, %0")
PEAK(int8, 4, "vpmaddubsw %2, %2, %1; vpmaddwd %2, %1, %1; vpaddd %1, %0, %0")
#endif
#endif
