/* Files that are often mistaken for an ONNX model. */
#include "onnx/importer.h"

#define EXPORT_IT "; export the model to ONNX first"
#define SIGNATURE(offset, magic, description) \
    { offset, magic, sizeof(magic) - 1, description }

static const struct signature {
    size_t offset;
    const char *magic;
    size_t size;
    const char *description;
} signatures[] = {
    SIGNATURE(0, "version https://git-lfs",
              "a Git LFS pointer; fetch the file with 'git lfs pull'"),
    SIGNATURE(0, "PK\3\4",
              "a zip archive, as PyTorch and Keras save; unpack it, or export the model to ONNX"),
    SIGNATURE(0, "\x80\2", "a Python pickle" EXPORT_IT),
    SIGNATURE(0, "\x80\4", "a Python pickle" EXPORT_IT),
    SIGNATURE(0, "\x89HDF", "an HDF5 file" EXPORT_IT),
    SIGNATURE(0, "GGUF", "a GGUF file" EXPORT_IT),
    SIGNATURE(4, "TFL3", "a TensorFlow Lite file" EXPORT_IT),
    SIGNATURE(4, "ORTM", "in ONNX Runtime's own format; use the .onnx file that it was made from"),
    SIGNATURE(4, "\0\0\0\0{\"", "a safetensors file, which holds only weights" EXPORT_IT),
    SIGNATURE(0, "\x1f\x8b", "compressed with gzip; unpack it first"),
    SIGNATURE(0, "<!DOCTYPE", "a web page; download the file itself"),
    SIGNATURE(0, "<!doctype", "a web page; download the file itself"),
    SIGNATURE(0, "<html", "a web page; download the file itself"),
    SIGNATURE(0, "ir_version:", "in protobuf's text form; save the model in binary form"),
    SIGNATURE(0, "\x93NUMPY", "a NumPy array"),
    SIGNATURE(0, "\x89PNG", "a PNG picture"),
    SIGNATURE(0, "\xff\xd8\xff", "a JPEG picture"),
};

const char *describe_foreign_file(int fd) {
    char head[32];
    ssize_t size = pread(fd, head, sizeof head, 0);

    if (size <= 0)
        return size == 0 ? "empty" : NULL;
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        const struct signature *signature = &signatures[i];
        if (range_fits(signature->offset, signature->size, (uint64_t)size) &&
            memcmp(head + signature->offset, signature->magic, signature->size) == 0)
            return signature->description;
    }
    return NULL;
}
