"""The toolkit's names for media types."""

JSON = "application/json"
CSV = "text/csv"
NPY = "application/x-npy"
OCTET_STREAM = "application/octet-stream"
ANY = "*/*"
UTF8_TYPES = [JSON, CSV]

VISION_TYPES = [
    f"image/{kind}" for kind in ("jpeg", "png", "tiff", "bmp", "gif", "webp", "x-image")
]
JPEG, PNG, TIFF, BMP, GIF, WEBP, X_IMAGE = VISION_TYPES
AUDIO_TYPES = [f"audio/{kind}" for kind in ("x-flac", "mpeg", "wave", "ogg", "x-audio")]
FLAC, MP3, WAV, OGG, X_AUDIO = AUDIO_TYPES
