"""Hugging Face's own `serve`. Its workers import this module too, and take the class below."""

import transformers.file_utils

from benchmarks.serving.programs.log_level import with_log_level

# The toolkit imports this name, which transformers 5 has dropped with TensorFlow.
transformers.file_utils.is_tf_available = lambda: False

from sagemaker_huggingface_inference_toolkit import (  # type: ignore[attr-defined]  # noqa: E402
    handler_service,
    mms_model_server,
)


class Service(handler_service.HuggingFaceHandlerService):  # type: ignore[misc]
    pass


if __name__ == "__main__":
    mms_model_server.DEFAULT_MMS_LOG_FILE = with_log_level(mms_model_server.DEFAULT_MMS_LOG_FILE)
    mms_model_server.start_model_server(f"{__package__}.huggingface_server")
