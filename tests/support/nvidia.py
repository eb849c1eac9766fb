"""A stand-in for NVIDIA's driver, and for the CUDA runtime that marks a GPU image."""

import shutil
import subprocess

from support.needs import need

# Indexes count up to the first that names no GPU, as they do for the real driver.
DRIVER = r"""
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int visible(void) {
    char *list = getenv("CUDA_VISIBLE_DEVICES");
    int count = 0;
    if (!list) return GPUS;
    for (char *id = strtok(strdup(list), ","); id; id = strtok(NULL, ","), count++)
        if (atoi(id) < 0 || atoi(id) >= GPUS) break;
    return count;
}
int cuDriverGetVersion(int *version) { *version = CUDA; return 0; }
int cuInit(unsigned flags) { printf("chatter"); return INIT; }
int cuDeviceGetCount(int *count) { *count = visible(); return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int tenths[] = {CAPABILITIES}, own = tenths[device % (sizeof tenths / sizeof *tenths)];
    *value = attribute == 75 ? own / 10 : attribute == 76 ? own % 10 : 1;
    return 0;
}
int cuGetErrorName(int status, const char **name) {
    *name = status == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : NULL;
    return !*name;
}
/* TensorFlow lists no GPU without these. The same file stands in for NVML. */
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Stand-in"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 16UL << 30; return 0; }
int nvmlInit_v2(void) { return 0; }

/* A UUID begins with the card's number on the machine, and a handle is that plus one. */
int cuDeviceGetUuid_v2(char *uuid, int device) {
    char *list = getenv("CUDA_VISIBLE_DEVICES");
    uuid[0] = list ? atoi(list + 2 * device) : device;
    return 0;
}
int nvmlDeviceGetHandleByUUID(const char *name, size_t *handle) {
    int card;
    if (sscanf(name, "GPU-%2x", &card) != 1) return 6;
    *handle = card + 1;
    return 0;
}
/* A process takes memory with a file $CARDS/<card>-<pid> of that size, until it ends. */
int nvmlDeviceGetMemoryInfo(size_t handle, unsigned long long *total_free_used) {
    DIR *folder = getenv("CARDS") ? opendir(getenv("CARDS")) : NULL;
    if (!folder) return 3;
    unsigned long long used = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        int card, pid;
        char process[64];
        struct stat file;
        if (sscanf(entry->d_name, "%d-%d", &card, &pid) != 2 || card != handle - 1) continue;
        sprintf(process, "/proc/%d/cwd", pid);
        if (!access(process, F_OK) && !fstatat(dirfd(folder), entry->d_name, &file, 0))
            used += file.st_size;
    }
    closedir(folder);
    total_free_used[0] = 16UL << 30;
    total_free_used[1] = used < 16UL << 30 ? (16UL << 30) - used : 0;
    total_free_used[2] = used;
    return 0;
}
"""


def driver(
    folder,
    version="550.163.01",
    cuda=12040,
    gpus=2,
    init="visible() ? 0 : 100",
    capabilities=(7.5,),
    name="driver",
):
    """Builds the library, and returns the variables with which a process finds it."""
    need(shutil.which("cc"), "needs a C compiler")
    folder = folder / name
    folder.mkdir()
    library = folder / f"libcuda.so.{version}"
    macros = [f"-DCUDA={cuda}", f"-DGPUS={gpus}", f"-DINIT=({init})"]
    macros.append(f"-DCAPABILITIES={','.join(str(round(10 * each)) for each in capabilities)}")
    command = ["cc", "-shared", "-fPIC", *macros, "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    for link in ("libcuda.so.1", "libnvidia-ml.so.1"):
        (folder / link).symlink_to(library.name)
    return {"LD_LIBRARY_PATH": str(folder)}


def no_driver(folder):
    """Hides the real driver, on a machine that has one, behind a file that cannot be loaded."""
    (folder / "driver").mkdir()
    (folder / "driver/libcuda.so.1").touch()
    return {"LD_LIBRARY_PATH": str(folder / "driver")}


def cuda_runtime(folder, distribution="nvidia_cuda_runtime_cu12-12.8.90"):
    """Returns the variables with which a Python process takes itself for a GPU image's."""
    (folder / "site" / f"{distribution}.dist-info").mkdir(parents=True)
    return {"PYTHONPATH": str(folder / "site")}
