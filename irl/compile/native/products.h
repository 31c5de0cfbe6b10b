// Matrix products, since BLAS libraries spend more on setting up ones this small than on multiplying.
// This follows kernels.h in a library of its own, which is built once and serves every step.

// A tile of sums fills the registers, and a panel of the right matrix fits the first cache.
#if defined(__AVX512F__)
constexpr long LANES = 16, TILE_ROWS = 4, TILE_WIDTH = 4, PANEL_DEPTH = 128;
#elif defined(__AVX__)
constexpr long LANES = 8, TILE_ROWS = 6, TILE_WIDTH = 2, PANEL_DEPTH = 256;
#else
constexpr long LANES = 4, TILE_ROWS = 6, TILE_WIDTH = 2, PANEL_DEPTH = 256;
#endif
constexpr long NARROW_TILE_ROWS = 8;

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));

INLINE long least(long a, long b) { return a < b ? a : b; }

// Copies the first `count` lanes of a vector, which becomes one masked move.
INLINE void move_lanes(float* __restrict to, const float* __restrict from, int count) {
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++)
        if (lane < count) to[lane] = from[lane];
}

INLINE void transpose_quads(float* to, long to_stride, const float* from, long from_stride) {
    Quad in[4], mixed[4];
    UNROLLED for (long i = 0; i < 4; i++) in[i] = *(Quad*)(from + i * from_stride);
    UNROLLED for (long round = 0; round < 2; round++) {  // two perfect shuffles
        UNROLLED for (long i = 0; i < 2; i++) {
            Quad a = in[i], b = in[i + 2];
            mixed[2 * i] = Quad{a[0], b[0], a[1], b[1]};
            mixed[2 * i + 1] = Quad{a[2], b[2], a[3], b[3]};
        }
        UNROLLED for (long i = 0; i < 4; i++) in[i] = mixed[i];
    }
    UNROLLED for (long i = 0; i < 4; i++) *(Quad*)(to + i * to_stride) = in[i];
}

// Lays a piece of `right` out in rows of ACROSS floats, padded with zeros.
template <long ACROSS>
INLINE void pack(float* panel, Matrices right, long columns, long depth) {
    if (columns < ACROSS) __builtin_memset(panel, 0, depth * ACROSS * sizeof(float));
    if (right.column == 1) {
        for (long k = 0; k < depth; k++)
            UNROLLED for (long j = 0; j < ACROSS; j += LANES) {
                float *to = panel + k * ACROSS + j, *from = right.data + k * right.row + j;
                if (columns == ACROSS) *(Vector*)to = *(Vector*)from;
                else move_lanes(to, from, columns - j);
            }
    } else if (right.row == 1 && columns >= 4 && depth >= 4) {  // the last quads overlap those before
        for (long left = 0; left < columns; left += 4)
            for (long top = 0; top < depth; top += 4) {
                long j = least(left, columns - 4), k = least(top, depth - 4);
                transpose_quads(panel + k * ACROSS + j, ACROSS, right.data + j * right.column + k, right.column);
            }
    } else {
        for (long j = 0; j < columns; j++)
            for (long k = 0; k < depth; k++) panel[k * ACROSS + j] = right.data[k * right.row + j * right.column];
    }
}

// out = left @ right, or += if `adding`, for one panel: at most WIDTH vectors across and PANEL_DEPTH deep.
template <long ROWS, long WIDTH>
KERNEL multiply_panel(Matrices out, Matrices left, Matrices right, long rows, long columns, long depth, bool adding) {
    alignas(64) Vector panel[PANEL_DEPTH][WIDTH];
    pack<WIDTH * LANES>((float*)panel, right, columns, depth);
    for (long top = 0; top < rows; top += ROWS) {
        Vector sums[ROWS][WIDTH];
        const float* starts[ROWS];  // a tile that overhangs repeats the last row
        UNROLLED for (long i = 0; i < ROWS; i++) {
            starts[i] = left.data + least(top + i, rows - 1) * left.row;
            UNROLLED for (long v = 0; v < WIDTH; v++) sums[i][v] = Vector{};
        }
        for (long k = 0; k < depth; k++) {
            Vector row[WIDTH];  // read as volatile, or GCC loads it again for each row of the tile
            UNROLLED for (long v = 0; v < WIDTH; v++) row[v] = *(volatile Vector*)&panel[k][v];
            UNROLLED for (long i = 0; i < ROWS; i++)
                UNROLLED for (long v = 0; v < WIDTH; v++) sums[i][v] += starts[i][k * left.column] * row[v];
        }
        UNROLLED for (long i = 0; i < ROWS; i++) {
            if (top + i >= rows) break;
            float* to = out.data + (top + i) * out.row;
            if (columns == WIDTH * LANES) {
                UNROLLED for (long v = 0; v < WIDTH; v++) ((Vector*)to)[v] = adding ? ((Vector*)to)[v] + sums[i][v] : sums[i][v];
            } else if (WIDTH == 1) {  // no wider panel is ever partly filled
                Vector sum = {};
                if (adding) move_lanes((float*)&sum, to, columns);
                sum += sums[i][0];
                move_lanes(to, (float*)&sum, columns);
            }
        }
    }
}

extern "C" void multiply(Matrices out, Matrices left, Matrices right, long batch, long rows, long columns, long depth) {
    auto from = [](Matrices m, long b, long i, long j) { return m.data += b * m.batch + i * m.row + j * m.column, m; };
    for (long b = 0; b < batch; b++)
        for (long k = 0; k < depth; k += PANEL_DEPTH)
            for (long j = 0, across; j < columns; j += across) {
                auto panel = multiply_panel<NARROW_TILE_ROWS, 1>;
                across = least(columns - j, LANES);
                if (columns - j >= 2 * LANES) panel = multiply_panel<TILE_ROWS, 2>, across = 2 * LANES;
                if (columns - j >= TILE_WIDTH * LANES) panel = multiply_panel<TILE_ROWS, TILE_WIDTH>, across = TILE_WIDTH * LANES;
                panel(from(out, b, 0, j), from(left, b, 0, k), from(right, b, k, j), rows, across, least(depth - k, PANEL_DEPTH), k > 0);
            }
}
