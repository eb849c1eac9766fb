"""Rewrite the Caffe messages, whose generated code current protobuf refuses to import.

Chainer ships no .proto file, but the old code holds the serialized descriptor.
Chainer is no longer developed, so this goes only with its image.
"""

import ast
from pathlib import Path

MODULE = """from google.protobuf import descriptor_pool
from google.protobuf.internal import builder

DESCRIPTOR = descriptor_pool.Default().AddSerializedFile({descriptor!r})
builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
"""

path = Path("chainer/links/caffe/protobuf3/caffe_pb2.py")
[text] = [
    ast.literal_eval(node.value.args[0])
    for node in ast.walk(ast.parse(path.read_text()))
    if isinstance(node, ast.keyword)
    and node.arg == "serialized_pb"
    and isinstance(node.value, ast.Call)
]
path.write_text(MODULE.format(descriptor=text.encode("latin1")))
