/* A stand-in for libcuda that computes nothing. It checks that each call gets what the one before gave, and writes
 * the GPU's address into a file named after the process, in $FAKE_CUDA_FOLDER, at its first launch.
 * The call named in $FAKE_CUDA_FAIL fails. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Wider than 32 bits, so that a handle that was passed as an int shows. */
#define MODULE ((void *)0x7f0000001000)
#define KERNEL ((void *)0x7f0000002000)
#define MEMORY 0x7f0000003000
#define DEVICE 5
#define NEED(right) if (!(right) || !strcmp(getenv("FAKE_CUDA_FAIL") ?: "", __func__)) return 1

static char address[32];
static size_t allocated;
static int started, current, launched;

int cuGetErrorName(int code, const char **name) { *name = "CUDA_ERROR_INVALID_VALUE"; return 0; }
int cuInit(unsigned flags) { NEED(!flags); started = 1; return 0; }

int cuDeviceGetByPCIBusId(int *device, const char *pci) {
    NEED(started);
    snprintf(address, sizeof address, "%s", pci);
    *device = DEVICE;
    return 0;
}

int cuCtxCreate_v2(void **context, unsigned flags, int device) { NEED(device == DEVICE); current = 1; return 0; }

int cuModuleLoadData(void **module, const char *image) {
    NEED(current && strstr(image, ".entry spin("));
    *module = MODULE;
    return 0;
}

int cuModuleGetFunction(void **kernel, void *module, const char *name) {
    NEED(module == MODULE && !strcmp(name, "spin"));
    *kernel = KERNEL;
    return 0;
}

int cuMemAlloc_v2(uint64_t *memory, size_t size) { NEED(current); allocated = size; *memory = MEMORY; return 0; }

int cuLaunchKernel(void *kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty, unsigned tz,
                   unsigned shared, void *stream, void **parameters, void **extra) {
    NEED(kernel == KERNEL && y * z * ty * tz == 1 && !shared && !stream && !extra);
    NEED(*(uint64_t *)parameters[0] == MEMORY && *(unsigned *)parameters[1] && 4 * blocks * threads <= allocated);
    if (launched++) return 0;
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", getenv("FAKE_CUDA_FOLDER"), getpid());
    return symlink(address, path);
}

int cuCtxSynchronize(void) { NEED(current); return usleep(50000); }
