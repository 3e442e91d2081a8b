// AMX: Intel's servers since Sapphire Rapids. Its tiles take the large products, and AVX-512 the rest.
#include "kernels.h"

#ifdef WITH_AMX
#include "avx512.h"

#include "amx/attention.h"
#include "amx/product.h"

// Weights in f32 keep the greater precision of 16-bit integers.
static int64_t least_tile_rows(const Rows *weights) {
    return weights->format == FORMAT_F32 ? NEVER : weights->format == FORMAT_OTHER ? 48 : 16;
}

static int64_t least_rows(const Rows *weights) {
    return min(least_tile_rows(weights), avx512_kernels.least_rows(weights));
}

static void multiply(const Product *product, Worker *worker) {
    if (product->rows < least_tile_rows(&product->weights))
        return avx512_kernels.multiply(product, worker);
    TileShapes before = claim_tiles();
    multiply_in_tiles(product, worker);
    restore_tiles(&before);
}

static bool can_attend(const Attention *attention) { return avx512_kernels.can_attend(attention); }

static void attend(const Attention *attention, Worker *worker) {
    if (!suits_tiles(attention))
        return avx512_kernels.attend(attention, worker);
    TileShapes before = claim_tiles();
    attend_in_tiles(attention, worker);
    restore_tiles(&before);
}

static double spin(Arithmetic arithmetic, int64_t rounds) {
    if (arithmetic != ARITHMETIC_BF16_TILES)
        return avx512_kernels.spin(arithmetic, rounds);
    TileShapes before = claim_tiles();
    Ints operand[SQUARE]; // Tiles are slower on varied numbers than on zeros.
    for (int at = 0; at < SQUARE * LANES; at++)
        ((uint32_t *)operand)[at] = (at * 0x9e3779b9u & 0x80ff80ff) | 0x3f003f00;
    clear_square();
    add_square(operand, operand, 1);
    for (int64_t round = 0; round < rounds; round++)
        MULTIPLY_TILES(0, 4, 6), MULTIPLY_TILES(1, 4, 7), MULTIPLY_TILES(2, 5, 6), MULTIPLY_TILES(3, 5, 7);
    restore_tiles(&before);
    return 2.0 * SQUARE * SQUARE * STEP * (double)rounds;
}

const Kernels amx_kernels = {"amx", least_rows, multiply, can_attend, attend, spin};
#endif
