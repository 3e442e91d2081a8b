// Loops of the bare instructions, against which benchmarks/kernels.py measures the kernels.
#pragma once

enum { CHAINS = 12 }; // Independent sums: enough to hide the latency of any of the instructions.

static volatile int32_t opaque = 1; // Keeps the compiler from working the loops out.

#define DEFINE_SPIN(name, Sums, add, total)                                                                            \
    NOINLINE void name(int64_t rounds) {                                                                               \
        Ints x = ints(opaque);                                                                                         \
        Sums sums[CHAINS];                                                                                             \
        UNROLL(chain, CHAINS)                                                                                          \
            sums[chain] = add((Sums){0}, ints(opaque), x);                                                             \
        for (int64_t round = 0; round < rounds; round++)                                                               \
            UNROLL(chain, CHAINS)                                                                                      \
                sums[chain] = add(sums[chain], x, x);                                                                  \
        UNROLL(chain, CHAINS)                                                                                          \
            opaque = (int32_t)lanes_unlike(total(sums[chain]), 0) | 1;                                                 \
    }

INLINE Floats dot_floats(Floats sums, Ints a, Ints b) { return sums * to_floats(b & 0x10000000) + to_floats(a); }

DEFINE_SPIN(spin_floats, Floats, dot_floats, (Ints))
DEFINE_SPIN(spin_words, WordSums, dot_words, word_totals)
#ifdef NARROW_BYTE_SUMS
DEFINE_SPIN(spin_bytes, Ints, add_pair_products, (Ints))
#else
DEFINE_SPIN(spin_bytes, Ints, dot_bytes, (Ints))
#endif

static double spin(Arithmetic arithmetic, int64_t rounds) {
    int products = 0;
    if (arithmetic == ARITHMETIC_F32)
        spin_floats(rounds), products = 1;
    if (arithmetic == ARITHMETIC_INT16)
        spin_words(rounds), products = 2;
    if (arithmetic == ARITHMETIC_INT8)
        spin_bytes(rounds), products = 4;
    return 2.0 * products * LANES * CHAINS * (double)rounds;
}
