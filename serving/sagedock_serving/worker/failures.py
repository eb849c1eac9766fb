"""What callers are told about an exception. Tracebacks go only to the log."""

import errno
import os
import re

from sagedock_contract.errors import UserError
from sagedock_contract.runtime.absent_modules import fix_for
from sagedock_contract.runtime.requirements import RequirementsError
from sagedock_serving.adapters import Adapter
from sagedock_serving.errors import HttpError, describe, encodable
from sagedock_serving.handling.refusals import as_http_error, is_a
from sagedock_serving.logs import log
from sagedock_serving.protocol import LoadFailed

# pip, torch and our own installer pass these on as text.
_SHORTAGES = tuple(map(os.strerror, (errno.ENOMEM, errno.ENOSPC, errno.EMFILE)))
# Frameworks raise generic errors when a CUDA context or a library's handle does not fit.
_GPU_SHORTAGE = re.compile(
    r"CUDA (driver )?(error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|CU[A-Z]+_STATUS_[A-Z_]{0,30}ALLOC(ATION)?_FAILED|Status: out of memory"
    r"|Dst tensor is not initialized"
)
# What cuBLAS and cuDNN say on a card that is nearly full, but for other causes too.
_GPU_SHORTAGE_SYMPTOM = re.compile(
    r"CU[A-Z]+_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR|EXECUTION_FAILED)|unable to find an engine"
    r"|valid cuDNN algorithm|Failed to get convolution algorithm|No algorithm worked"
    r"|DNN library (initialization failed|is not found)|[Ff]ailed to (create|initialize) (cu)?BLAS"
    r"|OOM when allocating|ResourceExhaustedError|OutOfMemoryError"
)
_FATAL_GPU_ERROR = re.compile(
    r"device-side assert|illegal memory access|unspecified launch failure|misaligned address"
    r"|uncorrectable ECC|CUDA_ERROR_(ILLEGAL_ADDRESS|LAUNCH_FAILED|ASSERT)"
)


def of_load(error: BaseException, model: str, adapter: Adapter) -> LoadFailed:
    status = 507 if _is_exhaustion(error, adapter) else 500
    if isinstance(error, RequirementsError):
        # Like a traceback, pip's own lines go only to the log.
        summary, _, details = encodable(str(error)).partition("\n")
        if details:
            log.error("Model %r: %s", model, details.strip())
        return LoadFailed(status, summary)
    if isinstance(error, UserError):
        return LoadFailed(status, encodable(str(error)))
    log.error("Model %r raised an exception while loading", model, exc_info=error)
    cause = adapter.explain_load_error(error) or _explain(error)
    return LoadFailed(status, encodable(_with_fix(cause)))


def of_request(error: BaseException, request_id: str, adapter: Adapter) -> HttpError:
    deliberate = as_http_error(error)
    if deliberate is None or deliberate.status >= 500:
        log.error("Request %s failed", request_id, exc_info=error)
    failure = deliberate or HttpError(
        507 if _is_exhaustion(error, adapter) else 500, _with_fix(_explain(error))
    )
    # The front acts on a failure of the machine, which it knows by the status.
    is_ours = failure.status == 507 or (isinstance(error, HttpError) and error.status >= 500)
    if not adapter.failure_status or is_ours or suggests_gpu_shortage(error):
        return failure
    return HttpError(adapter.failure_status, failure.message)


def release_frames(error: BaseException | None) -> None:
    """Clear a traceback, whose cycles would keep a failed request's tensors until a collection."""
    while error is not None and error.__traceback__:
        error = error.with_traceback(None).__context__


def is_fatal_to_gpu(error: BaseException) -> bool:
    """Whether CUDA now fails everything else that the process asks of it."""
    return as_http_error(error) is None and bool(_FATAL_GPU_ERROR.search(str(error)))


def suggests_gpu_shortage(cause: BaseException | bytes | None) -> bool:
    """Judge an error's body, or an exception with those that it was raised in place of."""
    text = repr(cause) if isinstance(cause, bytes) else f"{type(cause).__name__}: {cause}"
    if _GPU_SHORTAGE.search(text) or _GPU_SHORTAGE_SYMPTOM.search(text):
        return True
    return isinstance(cause, BaseException) and suggests_gpu_shortage(cause.__context__)


def _explain(error: BaseException) -> str:
    if is_a(error, "bdb", "BdbQuit"):
        return "The debugger was quit, or had no input. breakpoint() needs SAGEDOCK_ATTACH=true."
    return describe(error)


def _with_fix(cause: str) -> str:
    fix = fix_for(cause)
    return f"{cause.rstrip('.')}. {fix}" if fix else cause


def _is_exhaustion(error: BaseException, adapter: Adapter) -> bool:
    text = str(error)
    return (
        isinstance(error, MemoryError)
        or adapter.is_out_of_memory(error)
        or bool(_GPU_SHORTAGE.search(text))
        or (isinstance(error, OSError | UserError) and any(s in text for s in _SHORTAGES))
    )
