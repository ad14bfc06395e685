/* A stand-in for libcuda, built against NVIDIA's header so that its calls are the real ones. Its GPUs are described in
 * the file that $FAKE_CUDA_STATE names, which cuda.py writes. Their clocks count work, so speeds have no noise. */
#define _GNU_SOURCE
#include <cuda.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "cuda_ptx.h"

#define STEP_MS 0.01   /* one instruction of one warp */
#define BYTE_MS 0.0001 /* one byte over a link */
#define BASE(device, n) (((uint64_t)(device)->number + 1 << 48) + ((uint64_t)(n) << 40))

typedef struct CUctx_st {
    int number, allocations, hot, peers;
    struct { uint8_t *cells; size_t size; } memory[16];
    size_t used, total;
    double clock;
    CUresult error; /* it sticks */
    int64_t stuck, stuck_bit, stuck_at, dead_line;
} Device;
struct CUevent_st { Device *device; double at; };

static Device devices[16], *visible[16], *current;
static int count = -1;
static char state[1 << 16] = "\n";

static const char *text(const Device *device, const char *key) {
    char line[128];
    int length = device ? sprintf(line, "\n%d.%s ", device->number, key) : sprintf(line, "\n%s ", key);
    const char *found = strstr(state, line);
    return found ? found + length : NULL;
}

static double value(const Device *device, const char *key, double otherwise) {
    const char *found = text(device, key);
    return found ? atof(found) : otherwise;
}

/* Like `value`, but it may wait for the load. */
static double fault(const Device *device, const char *key, double otherwise) {
    return device && value(device, "only_under_load", 0) && !device->hot ? otherwise : value(device, key, otherwise);
}

static void refresh(void) {
    FILE *file = fopen(getenv("FAKE_CUDA_STATE") ?: "", "r");
    state[1 + (file ? fread(state + 1, 1, sizeof state - 2, file) : 0)] = 0;
    if (file) fclose(file);
}

static void note(const Device *device, const char *what) {
    char path[4096];
    snprintf(path, sizeof path, "%s.calls", getenv("FAKE_CUDA_STATE"));
    FILE *file = fopen(path, "a");
    fprintf(file, "%d %d %s\n", getpid(), device->number, what);
    fclose(file);
}

static int ordered(const Device *device, const char *kind, const char *call) {
    char key[96];
    sprintf(key, "%s.%s", kind, call);
    return fault(device, key, 0);
}

static CUresult enter(Device *device, const char *call) {
    refresh();
    if (device && ordered(device, "hang", call)) note(device, "hang");
    while (ordered(device, "hang", call)) usleep(20000), refresh();
    if (ordered(device, "crash", call)) raise(SIGSEGV);
    if (!device) return count < 0 ? CUDA_ERROR_NOT_INITIALIZED : CUDA_ERROR_INVALID_CONTEXT;
    device->stuck = fault(device, "stuck_offset", -1);
    device->stuck_bit = value(device, "stuck_bit", 0);
    device->stuck_at = value(device, "stuck_at", 1);
    device->dead_line = fault(device, "dead_line", -1);
    return ordered(device, "fail", call) ?: device->error;
}
#define TRY(call) do { CUresult error = (call); if (error) return error; } while (0)
#define ENTER TRY(enter(current, __func__))
#define NEED(right) if (!(right)) return CUDA_ERROR_INVALID_VALUE
#define KNOWN(device) if ((device) < 0 || (device) >= count) return CUDA_ERROR_INVALID_DEVICE

/* Faults of memory lie in the allocation that holds most of it. */
static inline int access_memory(Device *device, uint64_t address, uint8_t *data, size_t size, int writes) {
    uint64_t n = address - BASE(device, 0) >> 40, offset = address & (1ull << 40) - 1;
    if (n >= device->allocations || offset + size > device->memory[n].size) return CUDA_ERROR_ILLEGAL_ADDRESS;
    uint8_t *cells = device->memory[n].cells;
    if ((device->stuck < 0 && device->dead_line < 0) || device->memory[n].size <= device->total / 2) {
        if (writes) memcpy(cells + offset, data, size);
        else memcpy(data, cells + offset, size);
        return 0;
    }
    for (size_t i = 0; i < size; i++) {
        uint64_t at = device->dead_line < 0 ? offset + i : offset + i & ~(1ull << device->dead_line);
        if (writes) cells[at] = data[i];
        else data[i] = at == device->stuck ? cells[at] & ~(1 << device->stuck_bit) | device->stuck_at << device->stuck_bit : cells[at];
    }
    return 0;
}

static int load(void *device, uint64_t address, void *to, size_t size) { return access_memory(device, address, to, size, 0); }
static int store(void *device, uint64_t address, const void *from, size_t size) { return access_memory(device, address, (void *)from, size, 1); }

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME(code) if (error == code) return *name = #code, CUDA_SUCCESS
    NAME(CUDA_ERROR_OUT_OF_MEMORY); NAME(CUDA_ERROR_ECC_UNCORRECTABLE); NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    *name = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
    const char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    int found = 0;
    NEED(!flags);
    refresh();
    for (int i = value(NULL, "gpus", 0) - 1; i >= 0; i--) { /* CUDA's order is not NVML's */
        char uuid[41] = "";
        devices[i].number = i;
        devices[i].total = value(&devices[i], "memory", 0);
        memcpy(uuid, text(&devices[i], "uuid"), 40);
        if (value(&devices[i], "hidden", 0) || (wanted && !strstr(wanted, uuid))) continue;
        TRY(enter(visible[found++] = &devices[i], __func__));
    }
    count = found;
    return count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *answer) { *answer = count; return count < 0 ? CUDA_ERROR_NOT_INITIALIZED : 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { KNOWN(ordinal); *device = ordinal; return 0; }

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    KNOWN(device);
    const char *digits = text(visible[device], "uuid") + 4;
    for (int i = 0; i < 16; i++, digits += 2) sscanf(digits += *digits == '-', "%2hhx", (unsigned char *)&uuid->bytes[i]);
    return 0;
}

CUresult cuDeviceGetAttribute(int *answer, CUdevice_attribute attribute, CUdevice device) {
    KNOWN(device);
    int architecture = value(visible[device], "architecture", 0);
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *answer = value(visible[device], "sms", 0); return 0;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *answer = architecture / 10; return 0;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *answer = architecture % 10; return 0;
        case CU_DEVICE_ATTRIBUTE_INTEGRATED: *answer = value(visible[device], "integrated", 0); return 0;
        default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDeviceGetP2PAttribute(int *answer, CUdevice_P2PAttribute attribute, CUdevice from, CUdevice to) {
    KNOWN(from); KNOWN(to); NEED(attribute == CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK);
    return *answer = 0;
}

CUresult cuDeviceCanAccessPeer(int *answer, CUdevice from, CUdevice to) {
    KNOWN(from); KNOWN(to);
    *answer = from != to && value(visible[from], "peers", 0) && value(visible[to], "peers", 0);
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    KNOWN(device); TRY(enter(visible[device], __func__));
    note(*context = visible[device], "opened");
    return 0;
}

CUresult cuCtxSetCurrent(CUcontext context) { current = context; return 0; }
CUresult cuCtxSynchronize(void) { ENTER; return 0; }

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    ENTER; NEED(!flags && peer != current);
    if (current->peers >> peer->number & 1) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    current->peers |= 1 << peer->number;
    return 0;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER; NEED(strstr(image, ".target sm_"));
    if (atoi(strstr(image, ".target sm_") + 11) > value(current, "architecture", 0)) return CUDA_ERROR_INVALID_PTX;
    return (*module = (CUmodule)parse(image)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER;
    for (Kernel *k = (Kernel *)module; k; k = k->next) if (!strcmp(k->name, name)) return *function = (CUfunction)k, 0;
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty,
                        unsigned tz, unsigned shared, CUstream stream, void **parameters, void **extra) {
    static int wrong_launches;
    Kernel *k = (Kernel *)function;
    if (current && !current->hot && !strcmp(k->name, "sustained")) current->hot = 1, note(current, "load");
    ENTER; NEED(blocks && y * z * ty * tz == 1 && threads % 32 == 0 && threads <= 1024 && !shared && !stream && !extra);
    if (fault(current, "idle", 0)) return 0;
    int sms = value(current, "sms", 0) - fault(current, "absent_sms", 0), wrong = fault(current, "wrong_type", NONE), uses = 0;
    for (int at = 0; at < k->length; at++) uses |= wrong && k->code[at].form.type == wrong;
    if (uses && wrong_launches++ >= value(current, "wrong_launches", INFINITY)) wrong = NONE;
    int wrong_sm = value(current, "wrong_sm", -1), spacing = value(current, "sm_spacing", 1);
    Launch launch = {current, parameters};
    set_row(k, "%nctaid.x", blocks, 0);
    for (unsigned block = 0; block < blocks && !current->error; block++) {
        int sm = block % sms * spacing;
        launch.wrong = wrong_sm == sm || wrong_sm < 0 ? wrong : NONE;
        set_row(k, "%ctaid.x", block, 0);
        set_row(k, "%smid", sm, 0);
        for (unsigned first = 0; first < threads && !current->error; first += 32) {
            set_row(k, "%tid.x", first, 1);
            current->error = run_warp(k, &launch); /* as on a GPU, a later call reports it */
        }
    }
    current->clock += launch.steps * STEP_MS / fault(current, "speed", 1);
    return 0;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) { ENTER; *free = (*total = current->total) - current->used; return 0; }

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    ENTER; NEED(size);
    if (size > current->total - current->used || current->allocations == COUNT(current->memory)) return CUDA_ERROR_OUT_OF_MEMORY;
    void *cells = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (cells == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    current->memory[current->allocations].cells = cells;
    current->memory[current->allocations].size = size;
    current->used += size;
    *address = BASE(current, current->allocations++);
    return 0;
}

CUresult cuMemAllocHost(void **memory, size_t size) { ENTER; NEED(size); *memory = calloc(1, size); return 0; }

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    ENTER; NEED(!store(current, to, from, size));
    current->clock += size * BYTE_MS / fault(current, "host_speed", 1);
    return 0;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    static int large;
    ENTER; NEED(!load(current, from, to, size));
    int passing = size > current->total / 8 && large++ < fault(current, "slow_downloads", 0);
    current->clock += size * BYTE_MS / fault(current, "host_speed", 1) * (passing ? 3 : 1);
    return 0;
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext receiver, CUdeviceptr from, CUcontext sender, size_t size) {
    ENTER; NEED(sender->peers >> receiver->number & 1); /* the real one would go through the host */
    uint8_t *data = malloc(size);
    NEED(!load(sender, from, data, size));
    data[size - 1] ^= fault(sender, "peer_corrupts", 0) || fault(receiver, "peer_corrupts", 0);
    NEED(!store(receiver, to, data, size));
    free(data);
    current->clock += size * BYTE_MS / fmin(fault(sender, "peer_speed", 1), fault(receiver, "peer_speed", 1));
    return 0;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER; NEED(!flags);
    (*event = calloc(1, sizeof **event))->device = current;
    return 0;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER; NEED(!stream);
    if (event->device != current) return CUDA_ERROR_INVALID_HANDLE;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->at = value(current, "real_time", 0) ? now.tv_sec * 1e3 + now.tv_nsec / 1e6 : current->clock;
    return 0;
}

#undef cuEventElapsedTime /* the header's version is newer than driver 525 */
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER;
    *milliseconds = end->at - start->at;
    return 0;
}
