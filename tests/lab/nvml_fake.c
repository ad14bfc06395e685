/* A stand-in for libnvidia-ml, built against NVIDIA's header so that its structs are the real ones.
 *
 * All it knows comes from a file of "key value" lines, $FAKE_NVML_STATE or DEFAULT_STATE, which it reads again
 * whenever that changes. nvml.py writes it. A value that is not there is not supported. */
#define _GNU_SOURCE
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <fcntl.h>
#include <libgen.h>
#include <nvml.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DEFAULT_STATE "/etc/fake-nvml/state"
#define MOST_GPUS 64
#define MOST_INSTANCES 7

typedef struct { char key[64], value[96]; } entry;
struct nvmlEventSet_st { uint64_t gpus; long long next; int changes; };

struct nvmlGpmSample_st { int gpu; struct timespec at; };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *entries;
static size_t entry_count;
static struct stat loaded;
static int users, control = -1, journal = -1;
static char handles[MOST_GPUS], instances[MOST_GPUS][MOST_INSTANCES];
static uint64_t dead; /* as in the real library, a lost GPU stays lost until the next start */

static const char *state_path(void) { return getenv("FAKE_NVML_STATE") ?: DEFAULT_STATE; }
static int by_key(const void *a, const void *b) { return strcmp(a, b); }

static void refresh(void) {
    struct stat now;
    if (stat(state_path(), &now)) { entry_count = 0; loaded.st_ino = 0; return; }
    if (now.st_ino == loaded.st_ino && now.st_size == loaded.st_size &&
        !memcmp(&now.st_mtim, &loaded.st_mtim, sizeof now.st_mtim)) return;
    FILE *file = fopen(state_path(), "re");
    if (!file) return;
    loaded = now;
    size_t room = entry_count = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (entry_count == room) entries = realloc(entries, (room += 1024) * sizeof *entries);
        entry_count += sscanf(line, "%63s %95[^\n]", entries[entry_count].key, entries[entry_count].value) == 2;
    }
    fclose(file);
    qsort(entries, entry_count, sizeof *entries, by_key);
}

static const char *find(const char *format, ...) {
    char key[64];
    va_list args;
    va_start(args, format);
    vsnprintf(key, sizeof key, format, args);
    va_end(args);
    entry *found = bsearch(key, entries, entry_count, sizeof *entries, by_key);
    return found ? found->value : NULL;
}

static long long number(const char *text) { return text ? strtoll(text, NULL, 0) : 0; }

static void record(const char *call) {
    char path[4096];
    snprintf(path, sizeof path, "%s.calls", state_path());
    if (journal < 0) journal = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    dprintf(journal, "%d %s\n", getpid(), call);
}

/* The order of this kind for a call, on one GPU or on all. */
static const char *order(const char *kind, const char *call, int gpu) {
    return find("%s.%s.%d", kind, call, gpu) ?: find("%s.%s", kind, call);
}

static nvmlReturn_t enter(const char *call, int gpu) {
    pthread_mutex_lock(&lock);
    refresh();
    if (find("trace")) record(call);
    if (find("orders")) {
        while (order("hang", call, gpu)) {
            pthread_mutex_unlock(&lock);
            usleep(20000);
            pthread_mutex_lock(&lock);
            refresh();
        }
        if (order("crash", call, gpu)) {
            setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
            raise(SIGSEGV);
        }
        if (order("fail", call, gpu)) return number(order("fail", call, gpu));
    }
    if (!users && strncmp(call, "nvmlInit", 8)) return NVML_ERROR_UNINITIALIZED;
    if (gpu >= 0 && find("%d.lost", gpu)) dead |= 1ull << gpu;
    return gpu >= 0 && dead >> gpu & 1 ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

static void leave(nvmlReturn_t *unused) { pthread_mutex_unlock(&lock); }

/* Holds the lock until the calling function returns. */
#define ENTER(gpu) \
    __attribute__((cleanup(leave))) nvmlReturn_t refused = enter(__func__, gpu); \
    if (refused) return refused
#define DEVICE int gpu = (char *)device - handles; ENTER(gpu)
#define VALUE(key) find("%d.%s", gpu, key)
#define NEED(key) ({ const char *text = VALUE(key); if (!text) return NVML_ERROR_NOT_SUPPORTED; number(text); })
#define VERSION(given, wanted) if (given != wanted) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH
#define GETTER(call, type, key) \
    nvmlReturn_t call(nvmlDevice_t device, type *out) { DEVICE; *out = NEED(key); return 0; }
#define TEXT(call, key) \
    nvmlReturn_t call(nvmlDevice_t device, char *out, unsigned size) { DEVICE; return copy(VALUE(key), out, size); }

static nvmlReturn_t copy(const char *text, char *out, unsigned size) {
    if (!text) return NVML_ERROR_NOT_SUPPORTED;
    return snprintf(out, size, "%s", text) < (int)size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

/* The library */

static nvmlReturn_t start(void) {
    if (!find("gpus")) return NVML_ERROR_DRIVER_NOT_LOADED;
    if (!users) {
        if (find("hold") && (control = open(find("hold"), O_RDWR | O_CLOEXEC)) < 0) return NVML_ERROR_DRIVER_NOT_LOADED;
        dead = 0;
        record("opened");
    }
    users++;
    return 0;
}

nvmlReturn_t nvmlInit_v2(void) { ENTER(-1); return start(); }
nvmlReturn_t nvmlInitWithFlags(unsigned flags) { ENTER(-1); return start(); }

nvmlReturn_t nvmlShutdown(void) {
    ENTER(-1);
    if (--users) return 0;
    if (control >= 0) close(control);
    control = -1;
    record("closed");
    return 0;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned size) { ENTER(-1); return copy(find("driver"), out, size); }
nvmlReturn_t nvmlSystemGetNVMLVersion(char *out, unsigned size) { ENTER(-1); return copy(find("nvml"), out, size); }
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *out) { ENTER(-1); *out = number(find("cuda")); return 0; }

/* Identity */

static int gpu_at(unsigned index) {
    for (int gpu = 0; gpu < number(find("gpus")); gpu++)
        if (!find("%d.hidden", gpu) && !index--) return gpu;
    return -1;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(-1);
    for (*count = 0; gpu_at(*count) >= 0;) ++*count;
    return 0;
}

/* No call but those for a handle tells of power cables or interrupts. */
static nvmlReturn_t attach(int gpu, nvmlDevice_t *device) {
    if (VALUE("cable_loose")) return NVML_ERROR_INSUFFICIENT_POWER;
    if (VALUE("interrupts_lost")) return NVML_ERROR_IRQ_ISSUE;
    *device = (nvmlDevice_t)&handles[gpu];
    return 0;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    pthread_mutex_lock(&lock);
    refresh();
    int gpu = gpu_at(index);
    pthread_mutex_unlock(&lock);
    ENTER(gpu);
    if (gpu < 0) return NVML_ERROR_INVALID_ARGUMENT;
    return attach(gpu, device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *device) {
    pthread_mutex_lock(&lock);
    refresh();
    int gpu;
    for (unsigned index = 0; (gpu = gpu_at(index)) >= 0 && strcasecmp(VALUE("pci") ?: "", address);) index++;
    pthread_mutex_unlock(&lock);
    ENTER(gpu);
    return gpu < 0 ? NVML_ERROR_NOT_FOUND : attach(gpu, device);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    DEVICE;
    NEED("pci");
    sscanf(VALUE("pci"), "%x:%x:%x", &pci->domain, &pci->bus, &pci->device);
    snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
    return 0;
}

/* Copies one word of a list. False if there is none, or it is the placeholder "-". */
static int word(const char *list, unsigned index, char out[96]) {
    for (int used; list && sscanf(list, "%95s%n", out, &used) == 1; list += used)
        if (!index--) return strcmp(out, "-");
    return 0;
}

/* For the calls that take a MIG instance too. `instance` is negative for a whole GPU. */
#define DEVICE_OR_INSTANCE \
    size_t place = (uintptr_t)device - (uintptr_t)instances; \
    int instance = place < sizeof instances ? (int)(place % MOST_INSTANCES) : -1; \
    int gpu = instance < 0 ? (char *)device - handles : (int)(place / MOST_INSTANCES); \
    ENTER(gpu)

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *out, unsigned size) {
    DEVICE_OR_INSTANCE;
    if (instance < 0) return copy(VALUE("uuid"), out, size);
    snprintf(out, size, "MIG-%08x-5a1d-4c0d-9e57-%012x", gpu, instance);
    return 0;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *out, unsigned size) {
    DEVICE_OR_INSTANCE;
    char profile[96];
    if (instance < 0) return copy(VALUE("name"), out, size);
    if (!word(VALUE("mig_profiles"), instance, profile)) return NVML_ERROR_NOT_FOUND;
    snprintf(out, size, "%s MIG %s", VALUE("name"), profile);
    return 0;
}

TEXT(nvmlDeviceGetSerial, "serial")
TEXT(nvmlDeviceGetVbiosVersion, "vbios")
GETTER(nvmlDeviceGetMinorNumber, unsigned, "minor")

/* No call but these two tells of a corrupted infoROM. */
static nvmlReturn_t inforom(int gpu) { return NEED("inforom_corrupted") ? NVML_ERROR_CORRUPTED_INFOROM : 0; }

nvmlReturn_t nvmlDeviceValidateInforom(nvmlDevice_t device) { DEVICE; return inforom(gpu); }

nvmlReturn_t nvmlDeviceGetInforomConfigurationChecksum(nvmlDevice_t device, unsigned *checksum) {
    DEVICE;
    *checksum = 0x5a1d;
    return inforom(gpu);
}

/* Vitals */

GETTER(nvmlDeviceGetPersistenceMode, nvmlEnableState_t, "persistence")
// smid reads none of these. nvitop, its benchmark's baseline, would spend time logging their absence.
GETTER(nvmlDeviceGetPowerManagementLimit, unsigned, "power_limit_mw")
GETTER(nvmlDeviceGetDisplayActive, nvmlEnableState_t, "display")
GETTER(nvmlDeviceGetComputeMode, nvmlComputeMode_t, "compute_mode")
nvmlReturn_t nvmlDeviceGetDriverModel_v2(nvmlDevice_t device, nvmlDriverModel_t *now, nvmlDriverModel_t *next) { return NVML_ERROR_NOT_SUPPORTED; }
nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t device, unsigned *load, unsigned *period) { return NVML_ERROR_NOT_SUPPORTED; }
nvmlReturn_t nvmlDeviceGetDecoderUtilization(nvmlDevice_t device, unsigned *load, unsigned *period) { return NVML_ERROR_NOT_SUPPORTED; }

GETTER(nvmlDeviceGetPerformanceState, nvmlPstates_t, "pstate")
GETTER(nvmlDeviceGetPowerUsage, unsigned, "power_mw")
GETTER(nvmlDeviceGetEnforcedPowerLimit, unsigned, "power_limit_mw")
GETTER(nvmlDeviceGetFanSpeed, unsigned, "fan")
GETTER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, "clock_events")
GETTER(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "clock_events")
GETTER(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, "pcie_generation")
GETTER(nvmlDeviceGetCurrPcieLinkWidth, unsigned, "pcie_width")
GETTER(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, "pcie_max_generation")
GETTER(nvmlDeviceGetMaxPcieLinkWidth, unsigned, "pcie_max_width")
GETTER(nvmlDeviceGetPcieReplayCounter, unsigned, "pcie_replays")

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    DEVICE;
    *current = *pending = NEED("mig");
    return 0;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    DEVICE;
    if (number(VALUE("mig"))) return NVML_ERROR_NOT_SUPPORTED;
    *rates = (nvmlUtilization_t){NEED("utilization"), NEED("memory_utilization")};
    return 0;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    DEVICE;
    memory->total = NEED("memory_total");
    memory->used = NEED("memory_used") + NEED("memory_reserved");
    memory->free = memory->total - memory->used;
    return 0;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    DEVICE;
    VERSION(memory->version, nvmlMemory_v2);
    memory->total = NEED("memory_total");
    memory->used = NEED("memory_used");
    memory->reserved = NEED("memory_reserved");
    memory->free = memory->total - memory->used - memory->reserved;
    return 0;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *clock) {
    DEVICE;
    *clock = NEED(type == NVML_CLOCK_MEM ? "memory_clock" : "sm_clock");
    return 0;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *clock) {
    DEVICE;
    *clock = NEED(type == NVML_CLOCK_MEM ? "memory_clock" : "sm_clock_max");
    return 0;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *degrees) {
    DEVICE;
    *degrees = NEED("temperature");
    return 0;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *out) {
    DEVICE;
    VERSION(out->version, nvmlTemperature_v1);
    out->temperature = NEED("temperature");
    return 0;
}

nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device, nvmlTemperatureThresholds_t type, unsigned *out) {
    DEVICE;
    if (type != NVML_TEMPERATURE_THRESHOLD_GPU_MAX && type != NVML_TEMPERATURE_THRESHOLD_MEM_MAX)
        return NVML_ERROR_NOT_SUPPORTED;
    int core = type == NVML_TEMPERATURE_THRESHOLD_GPU_MAX;
    if (VALUE("tlimit")) *out = NEED(core ? "tlimit" : "memory_tlimit");
    else *out = NEED(core ? "temperature_max" : "memory_temperature_max");
    return 0;
}

nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t *out) {
    DEVICE;
    VERSION(out->version, nvmlMarginTemperature_v1);
    out->marginTemperature = NEED("temperature_max") - NEED("temperature") + NEED("tlimit");
    if (number(VALUE("memory_temperature")) && VALUE("memory_tlimit")) { /* the nearest limit counts */
        int memory = NEED("memory_temperature_max") - NEED("memory_temperature") + NEED("memory_tlimit");
        if (memory < out->marginTemperature) out->marginTemperature = memory;
    }
    return 0;
}

/* Instances, processes and load */

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    DEVICE;
    *count = VALUE("mig") ? MOST_INSTANCES : 0;
    return 0;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *instance) {
    DEVICE;
    char profile[96];
    if (index >= MOST_INSTANCES) return NVML_ERROR_INVALID_ARGUMENT;
    if (!NEED("mig") || !word(VALUE("mig_profiles"), index, profile)) return NVML_ERROR_NOT_FOUND;
    *instance = (nvmlDevice_t)&instances[gpu][index];
    return 0;
}

static nvmlReturn_t processes(const char *pids, unsigned *count, nvmlProcessInfo_t *out) {
    char pid[96];
    unsigned room = *count;
    for (*count = 0; word(pids, *count, pid); ++*count)
        if (*count < room) out[*count] = (nvmlProcessInfo_t){number(pid), 1 << 30, -1, -1};
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *out) {
    DEVICE;
    return processes(VALUE("pids"), count, out);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *out) {
    DEVICE;
    return processes(VALUE("graphics_pids"), count, out);
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    DEVICE;
    VERSION(support->version, NVML_GPM_SUPPORT_VERSION);
    support->isSupportedDevice = NEED("gpm");
    return 0;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) { ENTER(-1); *sample = calloc(1, sizeof **sample); return 0; }

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
    DEVICE;
    if (!NEED("gpm")) return NVML_ERROR_NOT_SUPPORTED;
    sample->gpu = gpu;
    return clock_gettime(CLOCK_MONOTONIC, &sample->at);
}

static const char *metric(int gpu, unsigned id) {
    switch (id) {
    case NVML_GPM_METRIC_SM_OCCUPANCY: return VALUE("sm_occupancy") ?: VALUE("utilization");
    case NVML_GPM_METRIC_DRAM_BW_UTIL: return VALUE("memory_bandwidth");
    case NVML_GPM_METRIC_PCIE_TX_PER_SEC: return VALUE("pcie_tx_mib");
    case NVML_GPM_METRIC_PCIE_RX_PER_SEC: return VALUE("pcie_rx_mib");
    default: return NULL;
    }
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *get) {
    int gpu = get->sample2->gpu;
    ENTER(gpu);
    VERSION(get->version, NVML_GPM_METRICS_GET_VERSION);
    struct timespec from = get->sample1->at, to = get->sample2->at;
    if (!from.tv_sec || to.tv_sec - from.tv_sec + (to.tv_nsec - from.tv_nsec) / 1e9 < 0.1) return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < get->numMetrics; i++) {
        const char *value = metric(gpu, get->metrics[i].metricId);
        get->metrics[i].nvmlReturn = value ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        get->metrics[i].value = value ? atof(value) : 0;
    }
    return 0;
}

/* Memory errors */

nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t device, nvmlEnableState_t *current, nvmlEnableState_t *pending) {
    DEVICE;
    *current = *pending = NEED("ecc");
    return 0;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t error, nvmlEccCounterType_t counter,
                                         unsigned long long *count) {
    static const char *keys[2][2] = {{"volatile_corrected", "volatile_uncorrected"},
                                     {"aggregate_corrected", "aggregate_uncorrected"}};
    DEVICE;
    if (!NEED("ecc")) return NVML_ERROR_NOT_SUPPORTED;
    *count = NEED(keys[counter == NVML_AGGREGATE_ECC][error == NVML_MEMORY_ERROR_TYPE_UNCORRECTED]);
    return 0;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *correctable, unsigned *uncorrectable,
                                       unsigned *pending, unsigned *failed) {
    DEVICE;
    *correctable = NEED("remap_correctable");
    *uncorrectable = NEED("remap_uncorrectable");
    *pending = NEED("remap_pending");
    *failed = NEED("remap_failed");
    return 0;
}

GETTER(nvmlDeviceGetRetiredPagesPendingStatus, nvmlEnableState_t, "retired_pending")

nvmlReturn_t nvmlDeviceGetRetiredPages(nvmlDevice_t device, nvmlPageRetirementCause_t cause, unsigned *count,
                                       unsigned long long *addresses) {
    DEVICE;
    unsigned room = *count;
    *count = NEED(cause == NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR ? "retired_double_bit" : "retired_single_bit");
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_t *status) {
    DEVICE;
    VERSION(status->version, nvmlEccSramErrorStatus_v1);
    status->bThresholdExceeded = NEED("sram_threshold_exceeded");
    return 0;
}

nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device, nvmlUnrepairableMemoryStatus_v1_t *status) {
    DEVICE;
    status->bUnrepairableMemory = NEED("unrepairable_memory");
    return 0;
}

nvmlReturn_t nvmlDeviceGetRepairStatus(nvmlDevice_t device, nvmlRepairStatus_t *status) {
    DEVICE;
    VERSION(status->version, nvmlRepairStatus_v1);
    status->bChannelRepairPending = NEED("channel_repair_pending");
    status->bTpcRepairPending = NEED("tpc_repair_pending");
    return 0;
}

/* NVLink and fields */

static nvmlReturn_t link_state(int gpu, unsigned link, long long *state) {
    if (link >= NEED("nvlinks")) return NEED("past_last_link");
    int down = number(VALUE("mig")) || number(VALUE("links_down")) >> link & 1;
    *state = down ? NVML_NVLINK_STATE_INACTIVE
             : number(VALUE("links_asleep")) >> link & 1 ? NVML_NVLINK_STATE_SLEEP : NVML_NVLINK_STATE_ACTIVE;
    return 0;
}

/* A GPU's errors are all on link 0. A link that is down has no counters. */
static nvmlReturn_t link_errors(int gpu, unsigned link, const char *key, long long *count) {
    long long state;
    nvmlReturn_t code = link_state(gpu, link, &state);
    if (code || !state) return code ?: NVML_ERROR_NOT_SUPPORTED;
    *count = NEED(key) * !link;
    return 0;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *active) {
    DEVICE;
    long long state = 0;
    nvmlReturn_t code = link_state(gpu, link, &state);
    *active = state == NVML_NVLINK_STATE_ACTIVE;
    return code;
}

nvmlReturn_t nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_t device, unsigned link, nvmlNvLinkErrorCounter_t counter,
                                             unsigned long long *count) {
    static const char *keys[] = {"nvlink_replay", "nvlink_recovery", "nvlink_crc"};
    DEVICE;
    return counter < 3 ? link_errors(gpu, link, keys[counter], (long long *)count) : NVML_ERROR_NOT_SUPPORTED;
}

/* Without "bridges" every link leads to a switch. With it, the links are dealt out in turn to those addresses. */
static nvmlReturn_t link_remote(int gpu, unsigned link, char address[96]) {
    long long state;
    nvmlReturn_t code = link_state(gpu, link, &state);
    if (code || !state) return code ?: NVML_ERROR_NOT_SUPPORTED;
    unsigned peers = 0;
    while (word(VALUE("bridges"), peers, address)) peers++;
    if (!peers || !word(VALUE("bridges"), link % peers, address)) *address = 0;
    return 0;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link, nvmlIntNvLinkDeviceType_t *type) {
    DEVICE;
    char address[96] = "";
    nvmlReturn_t code = link_remote(gpu, link, address);
    *type = *address ? NVML_NVLINK_DEVICE_TYPE_GPU : NVML_NVLINK_DEVICE_TYPE_SWITCH;
    return code;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
    DEVICE;
    char address[96] = "";
    nvmlReturn_t code = link_remote(gpu, link, address);
    sscanf(*address ? address : "ffffffff:ff:ff", "%x:%x:%x", &pci->domain, &pci->bus, &pci->device);
    snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
    return code;
}

static nvmlReturn_t field(int gpu, nvmlFieldValue_t *out) {
    long long *wide = &out->value.sllVal;
    unsigned link = out->scopeId;
    int blackwell = VALUE("nvlink_symbol") != NULL;
    const char *key;
    out->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    switch (out->fieldId) {
    case NVML_FI_DEV_NVLINK_GET_STATE: return link_state(gpu, link, wide);
    case NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY: return link_errors(gpu, link, blackwell ? "" : "nvlink_replay", wide);
    case NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY: return link_errors(gpu, link, blackwell ? "" : "nvlink_recovery", wide);
    case NVML_FI_DEV_NVLINK_ERROR_DL_CRC: return link_errors(gpu, link, blackwell ? "" : "nvlink_crc", wide);
    case NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS:
        return link_errors(gpu, link, blackwell ? "nvlink_recovery" : "", wide);
    case NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS: return link_errors(gpu, link, "nvlink_recovery_failed", wide);
    case NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS: return link_errors(gpu, link, "nvlink_packet", wide);
    case NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS: return link_errors(gpu, link, "nvlink_symbol", wide);
    case NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS: return link_errors(gpu, link, "nvlink_integrity", wide);
    case NVML_FI_DEV_PCIE_COUNT_TX_BYTES: *wide = NEED("pcie_tx_bytes"); return 0;
    case NVML_FI_DEV_PCIE_COUNT_RX_BYTES: *wide = NEED("pcie_rx_bytes"); return 0;
    case NVML_FI_DEV_NVLINK_LINK_COUNT: key = "nvlinks"; break;
    case NVML_FI_DEV_MEMORY_TEMP: key = "memory_temperature"; break;
    case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION: key = "recovery_action"; break;
    case NVML_FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT: key = "tlimit"; break;
    case NVML_FI_DEV_TEMPERATURE_MEM_MAX_TLIMIT: key = VALUE("tlimit") ? "memory_tlimit" : ""; break;
    default: return NVML_ERROR_INVALID_ARGUMENT;
    }
    *wide = -1; /* a reader that ignores the type sees rubbish in the upper half */
    out->value.siVal = NEED(key);
    out->valueType = out->value.siVal < 0 ? NVML_VALUE_TYPE_SIGNED_INT : NVML_VALUE_TYPE_UNSIGNED_INT;
    return 0;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values) {
    DEVICE;
    for (int i = 0; i < count; i++) values[i].nvmlReturn = field(gpu, &values[i]);
    return 0;
}

/* Fabric */

#define FABRIC(info) \
    info->state = NEED("fabric_state"); \
    info->status = NEED("fabric_status"); \
    info->cliqueId = NEED("clique"); \
    for (int i = 0; i < 16; i++) sscanf((VALUE("cluster_uuid") ?: "00000000000000000000000000000000") + 2 * i, "%2hhx", &info->clusterUuid[i])

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *info) {
    DEVICE;
    FABRIC(info);
    return 0;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *info) {
    DEVICE;
    int third = info->version == nvmlGpuFabricInfo_v3 && VALUE("fabric_summary");
    if (!third) VERSION(info->version, nvmlGpuFabricInfo_v2);
    FABRIC(info);
    info->healthMask = NEED("fabric_mask");
    if (third) info->healthSummary = NEED("fabric_summary");
    return 0;
}

/* Events */

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *out) {
    ENTER(-1);
    nvmlEventSet_t set = *out = calloc(1, sizeof *set);
    set->next = number(find("xids")); /* earlier events are not replayed */
    set->changes = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    inotify_add_watch(set->changes, dirname(strdupa(state_path())), IN_MOVED_TO | IN_CLOSE_WRITE);
    return 0;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    ENTER(-1);
    close(set->changes);
    free(set);
    return 0;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    DEVICE;
    if (types & nvmlEventTypeXidCriticalError) set->gpus |= 1ull << gpu;
    return 0;
}

static int next_xid(nvmlEventSet_t set, nvmlEventData_t *data) {
    for (const char *line; (line = find("xid.%lld", set->next));) {
        int gpu, code;
        set->next++;
        if (sscanf(line, "%d %d", &gpu, &code) != 2 || !(set->gpus >> gpu & 1)) continue;
        *data = (nvmlEventData_t){(nvmlDevice_t)&handles[gpu], nvmlEventTypeXidCriticalError, code, -1, -1};
        return 1;
    }
    return 0;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned milliseconds) {
    ENTER(-1);
    while (!next_xid(set, data)) {
        char changes[4096];
        pthread_mutex_unlock(&lock);
        int changed = poll(&(struct pollfd){set->changes, POLLIN}, 1, milliseconds) > 0 &&
                      read(set->changes, changes, sizeof changes) > 0;
        pthread_mutex_lock(&lock);
        if (!changed) return NVML_ERROR_TIMEOUT;
        refresh();
    }
    return 0;
}
