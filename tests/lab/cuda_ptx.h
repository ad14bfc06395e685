/* Interprets the PTX that smid ships, a warp at a time. An instruction that it does not know fails the module's load.
 * The file that includes it supplies `load` and `store`. */
#include <math.h>

#define LANES for (int l = 0; l < 32; l++)
#define COUNT(array) (int)(sizeof array / sizeof *array)
typedef uint64_t Row[32]; /* one register or constant, in every lane */

enum { NONE, FP32, FP64, FP16, BF16, TF32, INT8 }; /* as in cuda.py */
enum { PARAM, MOV, ADD, SUB, MUL, MAD, AND, OR, XOR, SHL, SHR, SELP, EQ, NE, LT, GE, FLOAT, FMA, LD, ST, FRAGMENT, MMA, BRA, RET };

/* `width` is that of the result or the element, in bytes. Registers hold their value without its sign extended. */
static const struct Form { const char *name; int code, width, count, type; } FORMS[] = {
    {"ld.param.u32", PARAM, 4}, {"ld.param.u64", PARAM, 8}, {"cvta.to.global.u64", MOV, 8},
    {"mov.u32", MOV, 4}, {"mov.b32", MOV, 4}, {"mov.f32", MOV, 4}, {"mov.u64", MOV, 8}, {"mov.b64", MOV, 8},
    {"cvt.u32.u64", MOV, 4}, {"cvt.u64.u32", MOV, 8}, {"cvt.rn.f32.u32", FLOAT, 4},
    {"add.s32", ADD, 4}, {"add.s64", ADD, 8}, {"sub.s64", SUB, 8},
    {"mul.lo.s64", MUL, 8}, {"mul.wide.u32", MUL, 8}, {"mad.lo.s32", MAD, 4},
    {"and.b32", AND, 4}, {"or.b64", OR, 8}, {"xor.b64", XOR, 8},
    {"shl.b32", SHL, 4}, {"shl.b64", SHL, 8}, {"shr.u64", SHR, 8}, {"selp.u32", SELP, 4}, {"selp.b64", SELP, 8},
    {"setp.eq.s32", EQ, 4}, {"setp.eq.s64", EQ, 8}, {"setp.ne.s32", NE, 4},
    {"setp.lt.u32", LT, 4}, {"setp.lt.u64", LT, 8}, {"setp.ge.u32", GE, 4},
    {"fma.rn.f32", FMA, 4, 0, FP32}, {"fma.rn.f64", FMA, 8, 0, FP64},
    {"ld.global.f32", LD, 4, 1}, {"ld.global.f64", LD, 8, 1}, {"ld.global.v2.u64", LD, 8, 2},
    {"st.global.u32", ST, 4, 1}, {"st.global.v2.u64", ST, 8, 2}, {"bra", BRA}, {"ret", RET},
#define WMMA(k, name, types, width, count, type) \
    {"wmma.load.a.sync.aligned.row.m16n16k" k ".global." name, FRAGMENT, width, count, type}, \
    {"wmma.load.b.sync.aligned.col.m16n16k" k ".global." name, FRAGMENT, width, count, type}, \
    {"wmma.mma.sync.aligned.row.col.m16n16k" k "." types, MMA, width, count, type}
    WMMA("16", "f16", "f32.f32", 2, 8, FP16), WMMA("16", "bf16", "f32.bf16.bf16.f32", 2, 4, BF16),
    WMMA("8", "tf32", "f32.tf32.tf32.f32", 4, 4, TF32), WMMA("16", "s8", "s32.s8.s8.s32", 1, 2, INT8),
};

typedef struct { struct Form form; int guard, negated, rows[32]; int64_t offset; } Instruction;
typedef struct Kernel {
    struct Kernel *next;
    char name[64], *names[4096]; /* of rows; a label's row holds its place */
    int rows, length;
    Row values[4096];
    Instruction code[2048];
} Kernel;
typedef struct { void *device, **parameters; int wrong; uint64_t steps; } Launch;

static int load(void *device, uint64_t address, void *to, size_t size);
static int store(void *device, uint64_t address, const void *from, size_t size);

static int row(Kernel *k, const char *name) {
    for (int r = 0; r < k->rows; r++) if (!strcmp(k->names[r], name)) return r;
    k->names[k->rows] = strdup(name);
    LANES k->values[k->rows][l] = strtoull(name, NULL, 10);
    return k->rows++;
}

static void set_row(Kernel *k, const char *name, uint64_t first, int step) {
    uint64_t *values = k->values[row(k, name)];
    LANES values[l] = first + l * step;
}

/* Returns the module's kernels, or NULL. */
static Kernel *parse(const char *ptx) {
    Kernel *k = NULL;
    char *lines, *words;
    for (char *line = strtok_r(strdup(ptx), "\n", &lines); line; line = strtok_r(NULL, "\n", &lines)) {
        if (!strncmp(line, ".visible .entry ", 16)) {
            Kernel *next = k;
            (k = calloc(1, sizeof *k))->next = next;
            sscanf(line + 16, "%63[^(]", k->name);
        }
        char *word = strtok_r(line, " \t,;{}():", &words);
        if (!word || strchr("./", *word)) continue;
        if (*word == '$') { set_row(k, word, k->length, 0); continue; }
        Instruction *in = &k->code[k->length++];
        in->guard = -1;
        if (*word == '@') {
            in->negated = word[1] == '!';
            in->guard = row(k, word + 1 + in->negated);
            word = strtok_r(NULL, " \t;", &words);
        }
        for (int f = 0; f < COUNT(FORMS); f++) if (!strcmp(FORMS[f].name, word)) in->form = FORMS[f];
        if (!in->form.name) return fprintf(stderr, "unknown instruction %s\n", word), NULL;
        for (int n = 0; (word = strtok_r(NULL, " \t,;{}[]", &words)); n++) {
            char *plus = strchr(word, '+');
            if (plus) in->offset = atoll(plus + 1), *plus = 0;
            if (strstr(word, "_param_")) in->offset = atoi(strrchr(word, '_') + 1);
            in->rows[n] = row(k, word);
        }
    }
    return k;
}

static inline float as_float(uint32_t bits) { float f; memcpy(&f, &bits, 4); return f; }
static inline double as_double(uint64_t bits) { double d; memcpy(&d, &bits, 8); return d; }
static inline uint32_t float_bits(float f) { uint32_t bits; memcpy(&bits, &f, 4); return bits; }
static inline uint64_t double_bits(double d) { uint64_t bits; memcpy(&bits, &d, 8); return bits; }

/* A fragment's layout is the GPU's secret. Here, the matrix's words are dealt out to the lanes in turn. */
static void unpack(Row *values, const int *rows, int type, float *matrix) {
    union { uint32_t words[128]; uint16_t halves[256]; int8_t bytes[256]; } m;
    for (int r = 0; r < (type == INT8 ? 2 : 4); r++) LANES m.words[32 * r + l] = values[rows[r]][l];
    if (type == TF32) for (int e = 0; e < 128; e++) matrix[e] = as_float(m.words[e] & 0xFFFFE000);
    if (type == BF16) for (int e = 0; e < 256; e++) matrix[e] = as_float((uint32_t)m.halves[e] << 16);
    if (type == INT8) for (int e = 0; e < 256; e++) matrix[e] = m.bytes[e];
    if (type == FP16) for (int e = 0; e < 256; e++)
        matrix[e] = as_float((m.halves[e] & 0x8000u) << 16 | (m.halves[e] & 0x7FFF) << 13) * 0x1p112f;
}

static void multiply(Row *values, const Instruction *in, int wrong) {
    int type = in->form.type, depth = type == TF32 ? 8 : 16;
    const int *d = in->rows, *c = d + 8 + 2 * in->form.count;
    typedef float Line __attribute__((vector_size(64)));
    float a[256], b[256];
    union { Line lines[16]; float all[256]; } turned, sums = {0};
    unpack(values, d + 8, type, a);
    unpack(values, d + 8 + in->form.count, type, b);
    for (int k = 0; k < depth; k++) for (int n = 0; n < 16; n++) turned.all[16 * k + n] = b[depth * n + k];
    for (int m = 0; m < 16; m++) for (int k = 0; k < depth; k++) sums.lines[m] += a[depth * m + k] * turned.lines[k];
    for (int r = 0; r < 8; r++) {
        uint64_t *to = values[d[r]], *from = values[c[r]];
        if (type == INT8) LANES to[l] = (uint32_t)(from[l] + (int)sums.all[32 * r + l]);
        else LANES to[l] = float_bits(as_float(from[l]) + sums.all[32 * r + l]);
    }
    values[d[3]][5] ^= wrong == type;
}

/* Loads and stores, of the lanes in `mask`. */
static int transfer(Row *values, const Instruction *in, uint32_t mask, void *device) {
    int width = in->form.width, count = in->form.count, code = in->form.code, error;
    const int *data = in->rows + (code == ST);
    uint64_t *addresses = values[in->rows[code == ST ? 0 : count]];
    if (code == FRAGMENT) {
        uint32_t words[128];
        int size = in->form.type == INT8 ? 256 : 512;
        if (addresses[0] % 32) return CUDA_ERROR_MISALIGNED_ADDRESS;
        if (16 * width * values[in->rows[count + 1]][0] != size) return CUDA_ERROR_ILLEGAL_INSTRUCTION; /* only packed */
        if ((error = load(device, addresses[0], words, size))) return error;
        for (int r = 0; r < count; r++) LANES values[data[r]][l] = words[(32 * r + l) % (size / 4)];
        return 0;
    }
    LANES if (mask >> l & 1) {
        uint64_t address = addresses[l] + in->offset, parts[2] = {0}; /* only 8-byte elements come in pairs */
        if (address & (width * count - 1)) return CUDA_ERROR_MISALIGNED_ADDRESS;
        if (code == ST) for (int e = 0; e < count; e++) parts[e] = values[data[e]][l];
        error = code == ST ? store(device, address, parts, width * count) : load(device, address, parts, width * count);
        if (error) return error;
        if (code == LD) for (int e = 0; e < count; e++) values[data[e]][l] = parts[e];
    }
    return 0;
}

static void compute(Row *values, const Instruction *in, uint32_t mask, const Launch *launch) {
    uint64_t *d = values[in->rows[0]], *a = values[in->rows[1]], *b = values[in->rows[2]], *c = values[in->rows[3]];
    uint64_t keep = in->form.width == 4 ? UINT32_MAX : UINT64_MAX, given = 0;
    Row result;
    switch (in->form.code) {
#define CASE(code, value) case code: LANES result[l] = (value); break
        case PARAM: memcpy(&given, launch->parameters[in->offset], in->form.width); LANES result[l] = given; break;
        CASE(MOV, a[l]); CASE(ADD, a[l] + b[l]); CASE(SUB, a[l] - b[l]); CASE(MUL, a[l] * b[l]);
        CASE(MAD, a[l] * b[l] + c[l]); CASE(AND, a[l] & b[l]); CASE(OR, a[l] | b[l]); CASE(XOR, a[l] ^ b[l]);
        CASE(SHL, a[l] << b[l]); CASE(SHR, a[l] >> b[l]); CASE(SELP, c[l] ? a[l] : b[l]);
        CASE(EQ, a[l] == (b[l] & keep)); CASE(NE, a[l] != (b[l] & keep));
        CASE(LT, a[l] < (b[l] & keep)); CASE(GE, a[l] >= (b[l] & keep)); CASE(FLOAT, float_bits((uint32_t)a[l]));
        case FMA:
            if (in->form.type == FP32) LANES result[l] = float_bits(fmaf(as_float(a[l]), as_float(b[l]), as_float(c[l])));
            else LANES result[l] = double_bits(fma(as_double(a[l]), as_double(b[l]), as_double(c[l])));
            result[5] ^= launch->wrong == in->form.type;
    }
    if (mask == UINT32_MAX) LANES d[l] = result[l] & keep;
    else LANES if (mask >> l & 1) d[l] = result[l] & keep;
}

/* The lanes that are furthest back run. The others wait for them, at the place that they have reached. */
static int run_warp(Kernel *k, Launch *launch) {
    uint32_t waiting[COUNT(k->code) + 1];
    memset(waiting, 0, (k->length + 1) * sizeof *waiting);
    waiting[0] = UINT32_MAX;
    for (int at = 0, error; at < k->length; at++) {
        uint32_t here = waiting[at], mask = here;
        if (!here) continue;
        const Instruction *in = &k->code[at];
        if (in->guard >= 0) LANES if (!k->values[in->guard][l] != in->negated) mask &= ~(1u << l);
        int code = in->form.code;
        launch->steps++;
        waiting[at] = 0;
        waiting[at + 1] |= code == BRA || code == RET ? here & ~mask : here;
        if ((code == MMA || code == FRAGMENT) && mask != UINT32_MAX) return CUDA_ERROR_ILLEGAL_INSTRUCTION;
        if (code == BRA) {
            int target = k->values[in->rows[0]][0];
            waiting[target] |= mask;
            if (mask && target <= at) at = target - 1;
        } else if (code == MMA) multiply(k->values, in, launch->wrong);
        else if (code == LD || code == ST || code == FRAGMENT) {
            if ((error = transfer(k->values, in, mask, launch->device))) return error;
        } else if (code != RET) compute(k->values, in, mask, launch);
    }
    return 0;
}
