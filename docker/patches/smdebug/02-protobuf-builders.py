"""Rewrite the generated protobuf modules in the style that protobuf 4 and later can load.

The wheel ships no .proto files, but each module holds its own serialized descriptor.
This can go once a release of smdebug is built with protobuf 4 or later.
"""

import ast
from pathlib import Path

MODULE = """\
# Generated from this module's original descriptor. DO NOT EDIT!
from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder
{imports}
DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile({descriptor!r})
_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
"""

for path in Path("smdebug/core/tfevent/proto").glob("*_pb2.py"):
    source = path.read_text()
    [descriptor] = [
        ast.literal_eval(node.value)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.keyword) and node.arg == "serialized_pb"
    ]
    imports = [line for line in source.splitlines(keepends=True) if line.startswith("from smdebug")]
    path.write_text(MODULE.format(imports="".join(imports), descriptor=descriptor))
