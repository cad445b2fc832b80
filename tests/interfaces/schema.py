"""Today's wire schema, as Python classes."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tests.support.daemon import SOURCE

PROTO = "vkinfer.proto"


class Schema:
    def __init__(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "descriptors"
            command = ["protoc-c", f"-I{SOURCE / 'proto'}", f"--descriptor_set_out={path}", PROTO]
            subprocess.run(command, check=True)
            files = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
        pool = descriptor_pool.DescriptorPool()
        pool.Add(files[0])
        self.file = pool.FindFileByName(PROTO)

    def new(self, name: str) -> Any:
        return message_factory.GetMessageClass(self.file.message_types_by_name[name])()

    def decode(self, name: str, data: bytes) -> Any:
        message = self.new(name)
        message.ParseFromString(data)
        return message
