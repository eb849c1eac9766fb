"""The host's certificate authorities, which builds and jobs need behind an inspecting proxy."""

import os
import ssl
from pathlib import Path

CERTIFICATE_SETTINGS = (
    "AWS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
)


def host_certificates() -> Path | None:
    candidates = [
        *(os.environ.get(name) for name in ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE")),
        ssl.get_default_verify_paths().cafile,
    ]
    return next((Path(path) for path in candidates if path and os.path.isfile(path)), None)
