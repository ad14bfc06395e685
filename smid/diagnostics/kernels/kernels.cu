// The kernels of the active tests. `make ptx` compiles this once for each of sm_70, sm_75 and sm_80, and each file
// holds the kernels that its architecture was the first to run. There are no headers, so NVRTC alone builds it.

typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// device.py, memory.py and problems.py have these too.
enum : u32 {
    THREADS = 256,
    LOADS = 4,  // 16-byte vectors that a thread has in flight
    TILE = THREADS * LOADS,
    CHAINS = 4,  // independent accumulators
    DEPTH = 5,   // matrix products in a chain; odd, so that a bit flipped in each cannot cancel out
    MATRIX_BYTES = 512,
    MIX = 0x9E3779B1,
};

INLINE u32 thread() { return blockIdx.x * THREADS + threadIdx.x; }

// With an odd `factor`, no two words of memory are alike, which is what shows a dead address line.
struct Pattern {
    u64 factor, flip;
    INLINE ulonglong2 at(u64 vector) const {
        u64 word = 2 * vector * factor;
        return make_ulonglong2(word ^ flip, (word + factor) ^ flip);
    }
};

// The last wrong word that a thread read. Each has its own record, so that bad memory causes no storm of atomics.
struct Mismatch {
    u64 word = 0, bits = 0;
    INLINE void compare(ulonglong2 read, u64 vector, Pattern pattern) {
        ulonglong2 right = pattern.at(vector);
        u64 low = read.x ^ right.x, high = read.y ^ right.y;
        word = low ? 2 * vector : high ? 2 * vector + 1 : word;
        bits = low ? low : high ? high : bits;
    }
    INLINE void report(ulonglong2 *records) const {
        if (bits) records[thread()] = make_ulonglong2(word, bits);
    }
};

// Every block does the same sums, so all must write the same digests. After those comes each block's SM, plus one.
INLINE void publish(u32 *out, u32 digest) {
    u32 sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    out[thread()] = digest;
    if (threadIdx.x == 0) out[gridDim.x * THREADS + blockIdx.x] = sm + 1;
}

INLINE u32 bits(int value) { return value; }
INLINE u32 bits(float value) { return __float_as_uint(value); }
INLINE u32 bits(double value) {
    u64 all = __double_as_longlong(value);
    return (u32)all + (u32)(all >> 32);
}

// Chains of x = (a x + b) x + c. A chain can round an error away, so every step's bits go into the digest.
template <class T> INLINE void chains(const T *in, u32 *out, u32 rounds, u32 planted) {
    T x[CHAINS], a = in[threadIdx.x], b = in[THREADS + threadIdx.x], c = in[2 * THREADS + threadIdx.x];
    EACH(i, CHAINS) x[i] = in[(3 + i) * THREADS + threadIdx.x];
    u32 digest = thread() == planted;
#pragma unroll 1
    for (u32 round = 0; round < rounds; round++) {
        EACH(step, 2) EACH(i, CHAINS) {
            T y = fma(a, x[i], b);
            x[i] = fma(y, x[i], c);
            digest = digest * MIX + bits(y) + bits(x[i]);
        }
    }
    publish(out, digest);
}

// One type of tensor arithmetic. WMMA, unlike mma, has one form from Volta on.
#define LIST2 "{%0, %1}, [%2], %3;"
#define LIST4 "{%0, %1, %2, %3}, [%4], %5;"
#define LIST8 "{%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;"
#define SUMS "{%0, %1, %2, %3, %4, %5, %6, %7}"
#define FACTORS2 "{%8, %9}, {%10, %11}"
#define FACTORS4 "{%8, %9, %10, %11}, {%12, %13, %14, %15}"
#define FACTORS8 "{%8, %9, %10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19, %20, %21, %22, %23}"
#define REGS2(how, r) how(r[0]), how(r[1])
#define REGS4(how, r) REGS2(how, r), how(r[2]), how(r[3])
#define REGS8(how, r) REGS4(how, r), how(r[4]), how(r[5]), how(r[6]), how(r[7])
#define TENSOR(Name, SumType, sum, N, K, type, types)                                                        \
    struct Name {                                                                                            \
        typedef SumType Sum;                                                                                 \
        typedef u32 Fragment[N];                                                                             \
        static INLINE void left(Fragment &a, u64 at) {                                                       \
            asm volatile("wmma.load.a.sync.aligned.row.m16n16k" #K ".global." type " " LIST##N               \
                         : REGS##N("=r", a) : "l"(at), "r"(K));                                              \
        }                                                                                                    \
        static INLINE void right(Fragment &b, u64 at) {                                                      \
            asm volatile("wmma.load.b.sync.aligned.col.m16n16k" #K ".global." type " " LIST##N               \
                         : REGS##N("=r", b) : "l"(at), "r"(K));                                              \
        }                                                                                                    \
        static INLINE void add_product(Sum (&d)[8], const Fragment &a, const Fragment &b) {                  \
            asm volatile("wmma.mma.sync.aligned.row.col.m16n16k" #K "." types " " SUMS ", " FACTORS##N ", " SUMS ";" \
                         : REGS8(sum, d) : REGS##N("r", a), REGS##N("r", b));                                \
        }                                                                                                    \
    }

// The factors stay in registers, so nothing but the tensor cores sets the pace.
template <class T> struct Products {
    typename T::Fragment a[CHAINS], b[DEPTH];
    INLINE Products(u64 in) {
        EACH(i, CHAINS) T::left(a[i], in + i * MATRIX_BYTES);
        EACH(k, DEPTH) T::right(b[k], in + (CHAINS + k) * MATRIX_BYTES);
    }
    // Sums start afresh in each round, since growing ones would swallow the products' low bits. A warp's digests add up
    // to the same, whichever lane holds which element.
    INLINE u32 fold(u32 digest, u32 round) const {
        typename T::Sum d[CHAINS][8];
        EACH(i, CHAINS) EACH(e, 8) d[i][e] = round & 255;
        EACH(k, DEPTH) EACH(i, CHAINS) T::add_product(d[i], a[(i + k) % CHAINS], b[k]);
        EACH(i, CHAINS) {
            digest *= MIX;
            EACH(e, 8) digest += bits(d[i][e]);
        }
        return digest;
    }
};

template <class T> INLINE void products(u64 in, u32 *out, u32 rounds, u32 planted) {
    Products<T> work(in);
    u32 digest = thread() == planted;
#pragma unroll 1
    for (u32 round = 0; round < rounds; round++) digest = work.fold(digest, round);
    publish(out, digest);
}

#if __CUDA_ARCH__ == 700

// These two work on the tiles from `first` up to `end`.
KERNEL fill(ulonglong2 *memory, u32 first, u32 end, u64 factor, u64 flip) {
    Pattern pattern{factor, flip};
#pragma unroll 1
    for (u32 tile = first + blockIdx.x; tile < end; tile += gridDim.x) {
        u64 at = (u64)tile * TILE + threadIdx.x;
        EACH(i, LOADS) memory[at + i * THREADS] = pattern.at(at + i * THREADS);
    }
}

KERNEL check(const ulonglong2 *memory, u32 first, u32 end, u64 factor, u64 flip, ulonglong2 *records) {
    Mismatch mismatch;
#pragma unroll 1
    for (u32 tile = first + blockIdx.x; tile < end; tile += gridDim.x) {
        u64 at = (u64)tile * TILE + threadIdx.x;
        ulonglong2 read[LOADS];
        EACH(i, LOADS) read[i] = memory[at + i * THREADS];
        EACH(i, LOADS) mismatch.compare(read[i], at + i * THREADS, {factor, flip});
    }
    mismatch.report(records);
}

// One block for each tile.
KERNEL copy(ulonglong2 *to, const ulonglong2 *from) {
    u64 at = (u64)blockIdx.x * TILE + threadIdx.x;
    ulonglong2 read[LOADS];
    EACH(i, LOADS) read[i] = from[at + i * THREADS];
    EACH(i, LOADS) to[at + i * THREADS] = read[i];
}

TENSOR(Fp16, float, "+f", 8, 16, "f16", "f32.f32");

KERNEL fp32(const float *in, u32 *out, u32 rounds, u32 planted) { chains(in, out, rounds, planted); }
KERNEL fp64(const double *in, u32 *out, u32 rounds, u32 planted) { chains(in, out, rounds, planted); }
KERNEL tensor_fp16(u64 in, u32 *out, u32 rounds, u32 planted) { products<Fp16>(in, out, rounds, planted); }

// Tensor cores alone stay well under the power limit, so this also reads and checks memory, at a rate that keeps both
// busy on an H100. Each round's loads are issued a round ahead. `vectors` is a whole number of tiles.
KERNEL sustained(u64 in, u32 *out, u32 rounds, u32 planted, const ulonglong2 *memory, u64 vectors, u64 factor,
                 u64 flip, ulonglong2 *records) {
    Products<Fp16> work(in);
    Mismatch mismatch;
    u32 digest = thread() == planted;
    u64 at = blockIdx.x * 2 * THREADS + threadIdx.x;
    ulonglong2 read[2];
    EACH(i, 2) read[i] = memory[at + i * THREADS];
#pragma unroll 1
    for (u32 round = 0; round < rounds; round++) {
        EACH(i, 2) mismatch.compare(read[i], at + i * THREADS, {factor, flip});
        at += gridDim.x * 2 * THREADS;
        at -= at >= vectors ? vectors : 0;
        EACH(i, 2) read[i] = memory[at + i * THREADS];
        digest = work.fold(digest, round);
    }
    mismatch.report(records);
    publish(out, digest);
}

#elif __CUDA_ARCH__ == 750

TENSOR(Int8, int, "+r", 2, 16, "s8", "s32.s8.s8.s32");

KERNEL tensor_int8(u64 in, u32 *out, u32 rounds, u32 planted) { products<Int8>(in, out, rounds, planted); }

#else

TENSOR(Bf16, float, "+f", 4, 16, "bf16", "f32.bf16.bf16.f32");
TENSOR(Tf32, float, "+f", 4, 8, "tf32", "f32.tf32.tf32.f32");

KERNEL tensor_bf16(u64 in, u32 *out, u32 rounds, u32 planted) { products<Bf16>(in, out, rounds, planted); }
KERNEL tensor_tf32(u64 in, u32 *out, u32 rounds, u32 planted) { products<Tf32>(in, out, rounds, planted); }

#endif
