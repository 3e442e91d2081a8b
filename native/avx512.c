// AVX-512 with VNNI: Intel since Cascade Lake, AMD since Zen 4.
#include "avx512.h"

#include "simd/all.h"

// Below these counts, converting the weights costs more than it saves. The engine has 8-bit tiles for K-quants.
static bool is_faster(const Product *product) {
    const int64_t least_rows[] = {[FORMAT_F32] = 32, [FORMAT_F16] = 24, [FORMAT_BF16] = 256, [FORMAT_OTHER] = 128};
    Format format = product->weights.format;
    return is_unpacked(format) || (product->rows >= least_rows[format] && product->weights.block < MAX_BLOCK);
}

const Kernels avx512_kernels = {"avx512", is_faster, multiply, can_attend, attend, map, convolve, recur, spin};
