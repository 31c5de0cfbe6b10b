// What generated steps call. It includes nothing, so it compiles at once, with GCC or Clang.

#define KERNEL static __attribute__((noinline)) void
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#define INFINITE __builtin_inff()

// A NaN on either side comes through, as in torch, so that divergence is seen.
INLINE float larger(float a, float b) { return (a > b) | (a != a) ? a : b; }
INLINE float smaller(float a, float b) { return (a < b) | (a != a) ? a : b; }
// Each of these is one instruction, and passes on a NaN in x. If GCC knew the bound, it would work out
// what follows for both cases, and blend the results.
static float hidden_zero __attribute__((used));
INLINE float at_least(float x, float bound) { return bound += hidden_zero, x < bound ? bound : x; }
INLINE float at_most(float x, float bound) { return bound += hidden_zero, x > bound ? bound : x; }

INLINE float power(float x, float p) { return p == 1 ? x : p == 2 ? x * x : __builtin_powf(x, p); }

// Unlike the C library's, this one vectorises: e^x = 2^n e^r, with a Taylor series for the small r.
INLINE float exponential(float x) {
    x = at_most(at_least(x, -88), 89);  // where 2^n below becomes zero, and infinite
    const float shifter = 0x1.8p23f;  // adding it rounds to a whole number, held in the lowest bits
    float shifted = x * 1.44269504f + shifter, n = shifted - shifter;
    float r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts, the first exact
    float q = r * r, rest = 1 / 24.f + r * (1 / 120.f) + q * (1 / 720.f);  // in pairs, which wait less
    float series = 1 + r + q * (1 / 2.f + r * (1 / 6.f) + q * rest);
    return series * __builtin_bit_cast(float, (__builtin_bit_cast(unsigned, shifted) + 127) << 23);
}

INLINE float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

// A fitted ratio of polynomials, which is good to a few roundings, and quicker than an exponential.
INLINE float hyperbolic_tan(float x) {
    x = at_most(at_least(x, -10), 10);  // where the ratio has passed 1
    float q = x * x;
    float above = 1 + q * (0.133839804f + q * (3.49899624e-3f + q * (2.06612653e-5f + q * 1.34198259e-8f)));
    float below = 1 + q * (0.467173019f + q * (0.025890207f + q * (3.29103864e-4f + q * 7.80473098e-7f)));
    return at_most(at_least(x * above / below, -1), 1);
}

// log((1 + s) / (1 - s)) by its series, for |s| up to a third.
INLINE float twice_atanh(float s) {
    float q = s * s, series = 1 / 7.f + q * (1 / 9.f + q * (1 / 11.f + q * (1 / 13.f)));
    return 2 * s * (1 + q * (1 / 3.f + q * (1 / 5.f + q * series)));
}

// max(x, 0) + log(1 + e), for e = exp(-|x|).
INLINE float softplus(float x) {
    float e = exponential(-__builtin_fabsf(x));
    return at_least(x, 0) + twice_atanh(e / (2 + e));
}

// x = 2^n m, with m near 1, and then the same series.
INLINE float logarithm(float x) {
    bool tiny = x < 0x1p-126f;
    int bits = __builtin_bit_cast(int, tiny ? x * 0x1p24f : x), n = (bits - 0x3f3504f3) >> 23;  // less 1 / sqrt(2)
    float m = __builtin_bit_cast(float, bits - n * (1 << 23));
    float finite = (n - (tiny ? 24.f : 0)) * 0.693147181f + twice_atanh((m - 1) / (m + 1));
    return x == 0 ? -INFINITE : x < 0 ? INFINITE - INFINITE : x < INFINITE ? finite : x;
}

INLINE float inverse_tanh(float x) {
    return (__builtin_fabsf(x) < 1 / 3.f ? twice_atanh(x) : logarithm((1 + x) / (1 - x))) / 2;
}

INLINE float inverse_sinh(float x) {
    float size = __builtin_fabsf(x), cosh = size < 1e9f ? __builtin_sqrtf(1 + x * x) : size;
    return __builtin_copysignf(size < 1 / 3.f ? twice_atanh(size / cosh) / 2 : logarithm(size + cosh), x);
}

template <class T> INLINE T plus(T a, T b) { return a + b; }

// Combines the partial results of a loop's lanes, half with half.
template <int LANES, auto combine, class T>
INLINE T across(T* lanes) {
    if constexpr (LANES == 1) return lanes[0];
    else {
#pragma omp simd
        for (int lane = 0; lane < LANES / 2; lane++) lanes[lane] = combine(lanes[lane], lanes[lane + LANES / 2]);
        return across<LANES / 2, combine>(lanes);
    }
}

struct Matrices {
    float* data;
    long batch, row, column;  // strides
};
typedef void Multiply(Matrices out, Matrices left, Matrices right, long batch, long rows, long columns, long depth);
