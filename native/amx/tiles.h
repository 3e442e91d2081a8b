// A square of 32 by 32 sums in four tiles, fed by two tiles of rows and two of columns in bf16: all eight there are.
//
// An operand is a series of steps of 32 depths, each of 32 vectors. Of the rows, a vector has all depths of one. Of the
// columns, a vector has a pair of depths of 16, and the second 16 columns follow the first.
#pragma once

#include "../simd/numbers.h"

enum { SQUARE = 32, STEP = 32, TILE_BYTES = LANES * sizeof(Ints) };

typedef struct {
    _Alignas(CACHE_LINE) uint8_t palette;
    uint8_t start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} TileShapes;

// GCC's intrinsics do not tell the optimiser which memory they touch.
#define LOAD_TILE(how, tile, from, stride)                                                                             \
    ({ __asm__ volatile(#how " (%0,%1,1), %%tmm" #tile : : "r"(from), "r"((int64_t)(stride)) : "memory"); })
#define STORE_TILE(tile, to, stride)                                                                                   \
    ({ __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"((int64_t)(stride)) : "memory"); })
#define MULTIPLY_TILES(sums, rows, columns)                                                                            \
    ({ __asm__ volatile("tdpbf16ps %tmm" #columns ", %tmm" #rows ", %tmm" #sums); })

INLINE void restore_tiles(const TileShapes *shapes) { __asm__ volatile("ldtilecfg %0" : : "m"(*shapes)); }

// Returns the shapes that were set before: the engine sets its own only once in each thread.
INLINE TileShapes claim_tiles(void) {
    static const TileShapes whole = {
        .palette = 1, .row_bytes = {[0 ... 7] = sizeof(Ints)}, .rows = {[0 ... 7] = LANES}};
    TileShapes before;
    __asm__ volatile("sttilecfg %0" : "=m"(before));
    restore_tiles(&whole);
    return before;
}

INLINE void clear_square(void) {
    __asm__ volatile("tilezero %tmm0\n\ttilezero %tmm1\n\ttilezero %tmm2\n\ttilezero %tmm3");
}

typedef Floats Square[SQUARE][2];

INLINE void load_square(Square sums) {
    LOAD_TILE(tileloadd, 0, &sums[0][0], sizeof *sums), LOAD_TILE(tileloadd, 1, &sums[0][1], sizeof *sums);
    LOAD_TILE(tileloadd, 2, &sums[LANES][0], sizeof *sums), LOAD_TILE(tileloadd, 3, &sums[LANES][1], sizeof *sums);
}

INLINE void store_square(Square sums) {
    STORE_TILE(0, &sums[0][0], sizeof *sums), STORE_TILE(1, &sums[0][1], sizeof *sums);
    STORE_TILE(2, &sums[LANES][0], sizeof *sums), STORE_TILE(3, &sums[LANES][1], sizeof *sums);
}

// The columns are streamed, so that they do not push the rows out of the nearest cache.
INLINE void add_square(const Ints *rows, const Ints *columns, int64_t steps) {
    for (; steps > 0; steps--, rows += SQUARE, columns += SQUARE) {
        LOAD_TILE(tileloadd, 4, rows, sizeof(Ints));
        LOAD_TILE(tileloaddt1, 6, columns, sizeof(Ints));
        MULTIPLY_TILES(0, 4, 6);
        LOAD_TILE(tileloaddt1, 7, columns + LANES, sizeof(Ints));
        MULTIPLY_TILES(1, 4, 7);
        LOAD_TILE(tileloadd, 5, rows + LANES, sizeof(Ints));
        MULTIPLY_TILES(2, 5, 6);
        MULTIPLY_TILES(3, 5, 7);
    }
}

// 32 numbers in order, each rounded to the nearest.
INLINE Ints to_bf16(Floats first, Floats second) {
    Ints rounded;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(first), "v"(second));
    return rounded;
}

// `count` values of a row, padded with zeros, as a vector for each step. `buffer` has room for them as floats.
static void round_steps(const Rows *rows, const char *from, int64_t count, float *buffer, Ints *to, int64_t stride) {
    int64_t at = 0;
    for (; rows->format == FORMAT_F16 && at + STEP <= count; at += STEP, to += stride)
        *to = to_bf16(load_f16(from + 2 * at), load_f16(from + 2 * (at + LANES)));
    const float *values = as_floats(rows, from + 2 * at, count - at, buffer);
    for (; at < count; at += STEP, values += STEP, to += stride)
        *to = to_bf16(load_floats(values), load_floats(values + LANES));
}

// Turns 16 vectors about their diagonal, as 32-bit numbers. That makes a tile of rows into one of columns.
INLINE void transpose_tile(const Ints *from, int64_t stride, Ints *to) {
    Ints columns[LANES];
    UNROLL(half, 2)
        load_columns(columns + 8 * half,
                     lines_from((const char *)from + half * sizeof(Ints) / 2, stride * sizeof(Ints)), 0);
    UNROLL(index, LANES)
        to[index] = columns[index];
}
