"""Downloads a pretrained ImageNet classifier through timm, and writes it and its labels."""

import argparse
import warnings
from pathlib import Path

import timm
import timm.data
import torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", default="resnet50.a1_in1k", help="timm's name for the model")
    parser.add_argument("--model", default="resnet50.onnx", help="the file to write")
    parser.add_argument("--labels", default="imagenet.txt", help="the file to write")
    arguments = parser.parse_args()

    model = timm.create_model(arguments.name, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    warnings.simplefilter("ignore", DeprecationWarning)
    torch.onnx.export(
        model,
        (torch.zeros(1, *config["input_size"]),),
        arguments.model,
        input_names=["picture"],
        output_names=["logits"],
        dynamic_axes={"picture": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )

    classes = timm.data.ImageNetInfo(timm.data.infer_imagenet_subset(model))
    labels = [classes.index_to_description(index) for index in range(classes.num_classes())]
    Path(arguments.labels).write_text("".join(f"{label}\n" for label in labels), encoding="utf-8")

    mean, std = (",".join(map(str, config[key])) for key in ("mean", "std"))
    print(f"Wrote {arguments.model} and {arguments.labels}. It expects --mean {mean} --std {std}.")


if __name__ == "__main__":
    main()
