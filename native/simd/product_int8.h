// The product of quantised weights in 8-bit integers, for any number of rows. The inputs get a scale for every 32
// values. The weights are read once, where they lie: a chunk of a strip of them is unpacked into the nearest cache, and
// a group of inputs goes past it. So a few inputs cost little more than one.
#pragma once

#include "finish.h"
#include "unpack.h"

enum {
    STRIP_VECTORS = 2, // With 4 rows, the sums and one step's operands fit in AVX2's 16 registers.
    BYTE_ROWS = 4,
    MOST_ROWS = LANES == 16 ? 6 : 4, // VNNI needs ten sums to hide its latency.
    STRIP = STRIP_VECTORS * LANES,
    GROUP_ROWS = 132,
    PRIVATE_VALUES = 24576, // So few inputs take each thread less time to round than to wait for.
};

// An integer under 2^22 that is added to this float's bits is added to its value. So sums that start from those bits
// need no conversion: one fused step scales them and takes the start away.
#define SUM_START 0x1.8p23f

typedef struct {
    int8_t values[BLOCK];
    float scale, bias; // The bias is -SUM_START * scale.
    int32_t starts[2]; // For the block, or each half of it: SUM_START's bits, less what the codes' zero adds.
    float sum;         // Of the scaled values, which the weights' minimum multiplies.
} InputBlock;

// The rows of a product whose inputs fit in shared memory. They are stored by group, chunk, row and then block.
typedef struct {
    const Product *product;
    int64_t first_row, rows, group, blocks;
    InputBlock *inputs;
} Round;

static void round_block(const float *values, Codes codes, InputBlock *block) {
    enum { PARTS = BLOCK / LANES };
    Floats x[PARTS], largest = {0}, totals[2] = {0};
    UNROLL(part, PARTS) {
        x[part] = load_floats(values + part * LANES);
        largest = larger(largest, (Floats)((Ints)x[part] & INT32_MAX));
    }
    // Without its last two bits, the scale has an exact product with SUM_START.
    float scale = float_of((bits_of(max_lane(largest) * (1.0f / 127)) + 3) & ~3u);
    float factor = scale > 1e-35f ? 1 / scale : 0;
    UNROLL(part, PARTS) {
        Ints rounded = nearest(x[part] * factor);
        store_i8(block->values + part * LANES, rounded);
        totals[part * 2 / PARTS] += to_floats(rounded) + x[part] * 0; // NaN, unless every value is finite.
    }
    float second = codes.has_halves ? sum_lanes(totals[1]) : 0;
    float first = sum_lanes(codes.has_halves ? totals[0] : totals[0] + totals[1]);
    if (isnan(first + second))
        scale = NAN, first = second = 0;
    block->scale = scale, block->bias = -SUM_START * scale, block->sum = first * scale;
    block->starts[0] = (int32_t)bits_of(SUM_START) - codes.zero * (int32_t)first;
    block->starts[1] = (int32_t)bits_of(SUM_START) - codes.zero * (int32_t)second;
}

static void round_row(const Round *round, int64_t row, float *buffer) {
    const Product *product = round->product;
    const char *from = input_row(product, round->first_row + row);
    int64_t first = row / round->group * round->group, rows = min(round->group, round->rows - first);
    InputBlock *to = round->inputs + first * round->blocks + (row - first) * CHUNK_BLOCKS;
    for (int64_t start = 0; start < product->depth; start += CHUNK, to += rows * CHUNK_BLOCKS) {
        int64_t count = min(CHUNK, product->depth - start);
        const float *values = as_floats(&product->inputs, from + bytes_for(&product->inputs, start), count, buffer);
        for (int block = 0; block < count / BLOCK; block++)
            round_block(values + block * BLOCK, codes_of(product->weights.format), to + block);
    }
}

typedef Floats Tile[MOST_ROWS][STRIP_VECTORS];

typedef struct {
    int rows, vectors;
} Shape;

// Adds the products of `count` quads, from number `first` on, to the sums.
INLINE void add_quads(int bits, Shape shape, int first, int count, const Unpacked *weights, const InputBlock *inputs,
                      Ints sums[MOST_ROWS][STRIP_VECTORS]) {
#ifdef NARROW_BYTE_SUMS
    const int run = min(count, bits == 8 ? 1 : 128 >> bits); // So many pairs of products cannot overflow 16 bits.
    Ints narrow[MOST_ROWS][STRIP_VECTORS] = {0};
#endif
    (void)bits;
    UNROLL(step, count)
        UNROLL(row, shape.rows) {
            Ints input = ints(load_i32(inputs[row * CHUNK_BLOCKS].values + 4 * (first + step)));
            UNROLL(vector, shape.vectors) {
                Ints codes = weights[vector * CHUNK_BLOCKS].quads[first + step], *sum = &sums[row][vector];
#ifdef NARROW_BYTE_SUMS
                Ints *pairs = &narrow[row][vector];
                *pairs = step % run ? add_pair_products(*pairs, codes, input) : pair_products(bits, codes, input);
                if (step % run == run - 1)
                    *sum = dot_words(*sum, *pairs, ints(0x10001));
#else
                *sum = dot_bytes(*sum, codes, input);
#endif
            }
        }
}

// The tile: a block of some inputs meets that block of some vectors of columns.
INLINE void add_block(Codes codes, Shape shape, const Unpacked *weights, const InputBlock *inputs, Tile tile) {
    UNROLL(half, 1 + codes.has_halves) {
        Ints sums[MOST_ROWS][STRIP_VECTORS];
        UNROLL(row, shape.rows)
            UNROLL(vector, shape.vectors)
                sums[row][vector] = ints(inputs[row * CHUNK_BLOCKS].starts[half]);
        add_quads(codes.bits, shape, half * QUADS / 2, QUADS >> codes.has_halves, weights, inputs, sums);
        UNROLL(row, shape.rows)
            UNROLL(vector, shape.vectors) {
                const InputBlock *input = &inputs[row * CHUNK_BLOCKS];
                const Unpacked *columns = &weights[vector * CHUNK_BLOCKS];
                Floats sum = fused((Floats)sums[row][vector], floats(input->scale), floats(input->bias));
                tile[row][vector] = fused(sum, columns->scales[half], tile[row][vector]);
                if (codes.has_minimum)
                    tile[row][vector] = fused(columns->minimum, floats(input->sum), tile[row][vector]);
            }
    }
}

INLINE void add_chunk(Format format, int rows, int blocks, const Unpacked *weights, const InputBlock *inputs,
                      Floats *totals) {
    Tile tile;
    UNROLL(at, rows * STRIP_VECTORS)
        tile[at / STRIP_VECTORS][at % STRIP_VECTORS] = totals[at];
    for (int block = 0; block < blocks; block++)
        add_block(codes_of(format), (Shape){rows, STRIP_VECTORS}, weights + block, inputs + block, tile);
    UNROLL(at, rows * STRIP_VECTORS)
        totals[at] = tile[at / STRIP_VECTORS][at % STRIP_VECTORS];
}

INLINE void add_rows(Format format, int64_t rows, int blocks, const Unpacked *weights, const InputBlock *inputs,
                     Floats *totals) {
    int64_t row = 0;
    for (; MOST_ROWS > BYTE_ROWS && row + MOST_ROWS <= rows && rows - row != 2 * BYTE_ROWS; row += MOST_ROWS)
        add_chunk(format, MOST_ROWS, blocks, weights, inputs + row * CHUNK_BLOCKS, totals + row * STRIP_VECTORS);
    for (; row + BYTE_ROWS <= rows; row += BYTE_ROWS)
        add_chunk(format, BYTE_ROWS, blocks, weights, inputs + row * CHUNK_BLOCKS, totals + row * STRIP_VECTORS);
    for (; row < rows; row++)
        add_chunk(format, 1, blocks, weights, inputs + row * CHUNK_BLOCKS, totals + row * STRIP_VECTORS);
}

#define DEFINE_GROUP(name, format)                                                                                     \
    static void name(int64_t rows, int blocks, const Unpacked *weights, const InputBlock *inputs, Floats *totals) {    \
        add_rows(format, rows, blocks, weights, inputs, totals);                                                       \
    }

FOR_EACH_FORMAT(add_to_group, DEFINE_GROUP);

NOINLINE void multiply_group(const Product *product, const char *strip, const InputBlock *inputs, int64_t rows,
                             Fetch fetch, Floats *totals) {
    const Rows *weights = &product->weights;
    memset(totals, 0, rows * STRIP * sizeof(float));
    for (int64_t start = 0; start < product->depth; start += CHUNK) {
        Unpacked unpacked[STRIP_VECTORS * CHUNK_BLOCKS];
        int blocks = blocks_from(start, product->depth);
        for (int vector = 0; vector < STRIP_VECTORS; vector++, fetch.next += piece_bytes(weights->format))
            unpack_chunk[weights->format](strip + vector * LANES * weights->stride, weights->stride, blocks, fetch,
                                          unpacked + vector * CHUNK_BLOCKS);
        add_to_group[weights->format](rows, blocks, unpacked, inputs, totals);
        strip += codes_of(weights->format).chunk_bytes, inputs += rows * CHUNK_BLOCKS;
    }
}

// One input meets each block as it is unpacked, in registers. Its sums are those that it would get in a group.
INLINE Floats add_blocks(Format format, Lines chunk, int blocks, Fetch fetch, const InputBlock *inputs, Floats total) {
    Tile tile = {{total}};
    UNROLL(block, CHUNK_BLOCKS) {
        if (ends_before(format, block, blocks, fetch))
            break;
        Unpacked weights;
        fetch_piece(format, fetch, block);
        unpack_block(format, chunk, block, &weights);
        add_block(codes_of(format), (Shape){1, 1}, &weights, inputs + block, tile);
    }
    return tile[0][0];
}

#define DEFINE_ROW(name, format)                                                                                       \
    static Floats name(const char *data, size_t stride, int blocks, Fetch fetch, const InputBlock *inputs,             \
                       Floats total) {                                                                                 \
        SpareChunk spare;                                                                                              \
        return add_blocks(format, chunk_lines(format, data, stride, blocks, spare), blocks, fetch, inputs, total);     \
    }

FOR_EACH_FORMAT(add_to_row, DEFINE_ROW);

static void multiply_row(const Product *product, const char *strip, const InputBlock *inputs, Fetch fetch,
                         Floats *totals) {
    Format format = product->weights.format;
    size_t stride = product->weights.stride, chunk_bytes = codes_of(format).chunk_bytes, piece = piece_bytes(format);
    for (int vector = 0; vector < STRIP_VECTORS; vector++) {
        const char *chunk = strip + vector * LANES * stride;
        Floats total = {0};
        for (int64_t start = 0; start < product->depth; start += CHUNK, chunk += chunk_bytes, fetch.next += piece)
            total = add_to_row[format](chunk, stride, blocks_from(start, product->depth), fetch, inputs + start / BLOCK,
                                       total);
        totals[vector] = total;
    }
}

// The last strip of a matrix ends at its edge, and so may repeat some columns of the one before. Those are dropped.
static void run_strips(const Round *round, int64_t first, int64_t end, int64_t first_row, int64_t end_row,
                       Floats *totals) {
    const Product *product = round->product;
    size_t strip_bytes = STRIP * product->weights.stride;
    for (size_t at = 0; at < strip_bytes / CHUNK_BLOCKS;
         at += CACHE_LINE) // No strip comes before the first to fetch it.
        UNROLL(stream, CHUNK_BLOCKS)
            prefetch((const void *)((uintptr_t)product->weights.data + first * strip_bytes +
                                    stream * strip_bytes / CHUNK_BLOCKS + at),
                     1);
    for (int64_t strip = first; strip < end; strip++) {
        Target target = {strip * STRIP, min(STRIP, product->columns - strip * STRIP), true, true};
        const char *weights = row_at(&product->weights, target.column + target.columns - STRIP, 0);
        for (int64_t row = first_row; row < end_row; row += round->group) {
            int64_t rows = min(round->group, end_row - row);
            prefetch_target(product, target, round->first_row + row, rows);
            const InputBlock *inputs = round->inputs + row * round->blocks;
            Fetch next = {(uintptr_t)weights + (strip + 1 < end) * strip_bytes, strip_bytes / CHUNK_BLOCKS};
            if (rows == 1)
                multiply_row(product, weights, inputs, next, totals);
            else
                multiply_group(product, weights, inputs, rows, next, totals);
            finish_tile(product, target, round->first_row + row, rows, (float *)totals + STRIP - target.columns, STRIP);
        }
    }
}

static void run_round(Round *round, Worker *worker) {
    char *scratch = worker->own;
    Floats *buffer = carve(&scratch, GROUP_ROWS * STRIP * sizeof(float));
    bool is_private = round->rows * round->blocks * BLOCK <= PRIVATE_VALUES;
    round->inputs = (InputBlock *)(is_private ? scratch : worker->shared);
    for (int64_t row = 0; is_private && row < round->rows; row++)
        round_row(round, row, (float *)buffer);
    int64_t task, step = min(24, divide_up(round->rows, worker->threads));
    for (begin_stage(worker, is_private ? 0 : divide_up(round->rows, step)); next_task(worker, &task);)
        for (int64_t row = task * step; row < min((task + 1) * step, round->rows); row++)
            round_row(round, row, (float *)buffer);

    // A task's first strip is not fetched ahead, so the fewer the rows, the longer the runs of strips.
    int64_t strips = divide_up(round->product->columns, STRIP), groups = divide_up(round->rows, round->group);
    int64_t runs = min(strips, round_up(divide_up(strips * (round->rows + 16), 1024), worker->threads));
    int64_t parts = min(groups, divide_up(6 * worker->threads, runs));
    for (begin_stage(worker, runs * parts); next_task(worker, &task);) {
        int64_t run = task % runs, part = task / runs;
        run_strips(round, run * strips / runs, (run + 1) * strips / runs, part * groups / parts * round->group,
                   min((part + 1) * groups / parts * round->group, round->rows), buffer);
    }
}

static int64_t padded_blocks(const Product *product) { return round_up(product->depth, CHUNK) / BLOCK; }

static int64_t most_byte_rows(const Product *product) {
    bool is_possible = is_unpacked(product->weights.format) && product->columns >= STRIP;
    return is_possible ? SHARED_BYTES / (padded_blocks(product) * sizeof(InputBlock)) : 0;
}

static void multiply_in_bytes(const Product *product, Worker *worker) {
    int64_t rows = even_part(product->rows, most_byte_rows(product), 1);
    Round round = {
        .product = product, .group = even_part(rows, GROUP_ROWS, MOST_ROWS), .blocks = padded_blocks(product)};
    for (round.first_row = 0; round.first_row < product->rows; round.first_row += rows) {
        round.rows = min(rows, product->rows - round.first_row);
        run_round(&round, worker);
    }
}
