// What generated steps call. It includes nothing, so it compiles at once, with GCC or Clang.

#define KERNEL static __attribute__((noinline)) void
#define INLINE static inline __attribute__((always_inline))
#define INFINITE __builtin_inff()

// A NaN on either side comes through, as in torch, so that divergence is seen.
INLINE float larger(float a, float b) { return (a > b) | (a != a) ? a : b; }
INLINE float smaller(float a, float b) { return (a < b) | (a != a) ? a : b; }

INLINE float power(float x, float p) { return p == 1 ? x : p == 2 ? x * x : __builtin_powf(x, p); }

// Unlike the C library's, this one vectorises: e^x = 2^n e^r, with a Taylor series for the small r.
INLINE float exponential(float x) {
    x = x < -88 ? -88 : x;  // where 2^n below becomes zero
    x = x > 89 ? 89 : x;    // and infinite
    const float shifter = 0x1.8p23f;  // adding it rounds to a whole number, held in the lowest bits
    float shifted = x * 1.44269504f + shifter, n = shifted - shifter;
    float r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts, the first exact
    float series = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f));
    series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * series)));
    return series * __builtin_bit_cast(float, (__builtin_bit_cast(unsigned, shifted) + 127) << 23);
}

INLINE float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

// max(x, 0) + log(1 + e), for e = exp(-|x|), by the series of log(1 + e) = 2 atanh(e / (2 + e)).
INLINE float softplus(float x) {
    float e = exponential(-__builtin_fabsf(x)), s = e / (2 + e), q = s * s;
    float series = 1 / 7.f + q * (1 / 9.f + q * (1 / 11.f + q * (1 / 13.f)));
    return larger(x, 0) + 2 * s * (1 + q * (1 / 3.f + q * (1 / 5.f + q * series)));
}

#if defined(__AVX512F__)
constexpr long LANES = 16;
#elif defined(__AVX__)
constexpr long LANES = 8;
#else
constexpr long LANES = 4;
#endif
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

struct Matrices {
    float* data;
    long batch, row, column;  // strides
};

// Six rows by two vectors of sums fill the registers, and a panel of this depth fits the first cache.
constexpr long TILE_ROWS = 6, PANEL_DEPTH = 256;

// out = left @ right, or += if `adding`, for one panel: at most WIDTH vectors across and PANEL_DEPTH deep.
template <long WIDTH>
KERNEL multiply_panel(Matrices out, Matrices left, Matrices right, long rows, long columns, long depth, bool adding) {
    alignas(64) Vector panel[PANEL_DEPTH][WIDTH];
    const bool whole = columns == WIDTH * LANES;
    if (whole && right.column == 1) {
        for (long k = 0; k < depth; k++)
            for (long v = 0; v < WIDTH; v++) panel[k][v] = ((Vector*)(right.data + k * right.row))[v];
    } else {
        if (!whole) __builtin_memset(panel, 0, depth * sizeof panel[0]);
        for (long j = 0; j < columns; j++)
#pragma GCC unroll 4
            for (long k = 0; k < depth; k++)
                ((float*)panel)[k * WIDTH * LANES + j] = right.data[k * right.row + j * right.column];
    }

    for (long top = 0; top < rows; top += TILE_ROWS) {
        Vector sums[TILE_ROWS][WIDTH] = {};
        const float* starts[TILE_ROWS];  // a tile that overhangs repeats the last row
#pragma GCC unroll 6
        for (long i = 0; i < TILE_ROWS; i++) starts[i] = left.data + (top + i < rows ? top + i : rows - 1) * left.row;
        for (long k = 0; k < depth; k++)
#pragma GCC unroll 6
            for (long i = 0; i < TILE_ROWS; i++)
#pragma GCC unroll 2
                for (long v = 0; v < WIDTH; v++) sums[i][v] += starts[i][k * left.column] * panel[k][v];
#pragma GCC unroll 6
        for (long i = 0; i < TILE_ROWS; i++) {
            if (top + i >= rows) break;
            float* to = out.data + (top + i) * out.row;
            alignas(64) Vector spilled[WIDTH];
#pragma GCC unroll 2
            for (long v = 0; v < WIDTH; v++) (whole && !adding ? (Vector*)to : spilled)[v] = sums[i][v];
            if (!whole || adding)
                for (long j = 0; j < columns; j++) to[j] = (adding ? to[j] : 0) + ((float*)spilled)[j];
        }
    }
}

// BLAS libraries spend more on setting up a product this small than on multiplying.
KERNEL multiply(Matrices out, Matrices left, Matrices right, long batch, long rows, long columns, long depth) {
    auto from = [](Matrices m, long b, long i, long j) { return m.data += b * m.batch + i * m.row + j * m.column, m; };
    for (long b = 0; b < batch; b++)
        for (long k = 0; k < depth; k += PANEL_DEPTH)
            for (long j = 0; j < columns; j += 2 * LANES) {
                long across = columns - j < 2 * LANES ? columns - j : 2 * LANES;
                long deep = depth - k < PANEL_DEPTH ? depth - k : PANEL_DEPTH;
                auto panel = across > LANES ? multiply_panel<2> : multiply_panel<1>;
                panel(from(out, b, 0, j), from(left, b, 0, k), from(right, b, k, j), rows, across, deep, k > 0);
            }
}
