// AMX: Intel's servers since Sapphire Rapids. Its tiles take the large products, and AVX-512 the rest.
#include "kernels.h"

#ifdef WITH_AMX
#include "avx512.h"

#include "amx/attention.h"
#include "amx/product.h"

// 16-bit integers are more precise than bf16. Weights in f32 keep them, and so do shallow products, which gain little.
static bool suits_squares(const Product *product) {
    Format format = product->weights.format;
    return format != FORMAT_F32 && product->depth >= 256 && product->rows >= (format == FORMAT_OTHER ? 48 : 16);
}

static bool is_faster(const Product *product) { return suits_squares(product) || avx512_kernels.is_faster(product); }

static void multiply(const Product *product, Worker *worker) {
    if (!suits_squares(product))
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

static void map(const Elementwise *step, Worker *worker) { avx512_kernels.map(step, worker); }
static void convolve(const Convolution *convolution, Worker *worker) { avx512_kernels.convolve(convolution, worker); }
static void recur(const Recurrence *recurrence, Worker *worker) { avx512_kernels.recur(recurrence, worker); }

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

const Kernels amx_kernels = {"amx", is_faster, multiply, can_attend, attend, map, convolve, recur, spin};
#endif
