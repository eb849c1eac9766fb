"""Prints what NVIDIA's driver says of itself, as JSON. It starts CUDA, so run it as a program."""

import contextlib
import ctypes
import json
import re
import uuid

_NO_DEVICE = 100
_MAJOR, _MINOR = 75, 76


def _ask() -> dict[str, object]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {"gpus": 0}
    cuda, gpus = ctypes.c_int(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(cuda))
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(gpus))
    return {
        "version": _version(),
        "cuda": (cuda.value // 1000, cuda.value % 1000 // 10) if cuda.value else None,
        "gpus": gpus.value,
        "capabilities": list(filter(None, (_capability(driver, n) for n in range(gpus.value)))),
        "error": "" if status in (0, _NO_DEVICE) else _error_name(driver, status),
        "uuids": [_uuid(driver, index) for index in range(gpus.value)],
    }


def _capability(driver: ctypes.CDLL, index: int) -> float:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    with contextlib.suppress(AttributeError):
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
    return float(f"{major.value}.{minor.value}")


def _uuid(driver: ctypes.CDLL, index: int) -> str:
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    with contextlib.suppress(AttributeError):
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDeviceGetUuid_v2(raw, device)
    return str(uuid.UUID(bytes=raw.raw))


def _version() -> str:
    """The driver's version, from the end of its library's real name."""
    with open("/proc/self/maps", errors="replace") as maps:
        match = re.search(r"libcuda\.so\.(\d+\.[\d.]+)$", maps.read(), re.MULTILINE)
    return match[1] if match else ""


def _error_name(driver: ctypes.CDLL, status: int) -> str:
    name = ctypes.c_char_p()
    driver.cuGetErrorName(status, ctypes.byref(name))
    return name.value.decode() if name.value else f"error {status}"


if __name__ == "__main__":
    print(f"\n{json.dumps(_ask())}")
