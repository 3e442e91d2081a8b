// AVX-512 with VNNI: Intel since Cascade Lake, AMD since Zen 4.
#include "avx512.h"

#include "simd/all.h"

// Below these counts, converting the weights costs more than it saves. The engine has 8-bit tiles for K-quants.
static int64_t least_rows(const Rows *weights) {
    const int64_t counts[] = {[FORMAT_F32] = 32, [FORMAT_F16] = 24, [FORMAT_BF16] = 256, [FORMAT_OTHER] = 128};
    return is_unpacked(weights->format) ? 1 : weights->block < MAX_BLOCK ? counts[weights->format] : NEVER;
}

const Kernels avx512_kernels = {"avx512", least_rows, multiply, can_attend, attend, spin};
