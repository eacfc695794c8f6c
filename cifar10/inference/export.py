"""Exports a run's model for other runtimes: float32 pixels [n, size, size, 3] to logits."""

import importlib.util
import json
import tempfile
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cifar10.errors import InputError
from cifar10.runs.directory import RunDirectory
from cifar10.runtime import hardware
from cifar10.terminal import format_install_hint, suppress_stderr
from data_utils.files import creating

if TYPE_CHECKING:
    import keras


def export_run(run: RunDirectory, format_name: str, output: Path, best: bool = False) -> None:
    names = run.read_metadata().class_names
    run.check_has_model(best)
    if format_name == "onnx" and not importlib.util.find_spec("tf2onnx"):
        raise InputError(f"ONNX export needs tf2onnx. {format_install_hint('onnx')}")
    with creating(output) as temporary_path:
        hardware.load_tensorflow()
        from cifar10.inference.loading import load_keras_model

        model, *_ = load_keras_model(run, best)
        writers = {"savedmodel": _write_saved_model, "tflite": _write_tflite, "onnx": _write_onnx}
        try:
            with suppress_stderr():
                writers[format_name](model, names, temporary_path)
        except OSError:
            raise
        except Exception as error:  # each converter raises different errors for unsupported layers
            raise InputError(
                f"This model cannot be converted to {format_name}: {str(error).strip()[-500:]}\n"
                "savedmodel supports every TensorFlow operation."
            ) from error


def _create_endpoint(model: keras.Model) -> tuple[Any, list]:
    import tensorflow as tf

    def serve(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": model(pixels, training=False)}

    return serve, [tf.TensorSpec(model.input_shape, name="pixels")]


def _format_labels(names: list[str]) -> str:
    return "".join(f"{name}\n" for name in names)


def _write_saved_model(model: keras.Model, names: list[str], path: Path) -> None:
    import keras

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", *_create_endpoint(model))
    archive.write_out(str(path), verbose=False)
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / "labels.txt").write_text(_format_labels(names), encoding="utf-8")


def _write_tflite(model: keras.Model, names: list[str], path: Path) -> None:
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as directory:
        _write_saved_model(model, names, Path(directory))
        converter = tf.lite.TFLiteConverter.from_saved_model(directory, ["serving_default"])
        path.write_bytes(converter.convert())
    with zipfile.ZipFile(path, "a") as archive:  # TFLite's format for associated files
        archive.writestr("labels.txt", _format_labels(names))


def _write_onnx(model: keras.Model, names: list[str], path: Path) -> None:
    import onnx
    import tensorflow as tf
    import tf2onnx

    serve, signature = _create_endpoint(model)
    function, handlers = tf.function(serve, autograph=False), {"Erfc": (_convert_erfc, list[str]())}
    converted, _ = tf2onnx.convert.from_function(function, signature, custom_op_handlers=handlers)
    onnx.checker.check_model(converted)  # tf2onnx silently keeps unsupported ops
    onnx.helper.set_model_props(converted, {"class_names": json.dumps(names)})
    path.write_bytes(converted.SerializeToString())


def _convert_erfc(graph: Any, node: Any, *_: Any, **__: Any) -> None:
    """Rewrite erfc, which TensorFlow's GELU uses and ONNX lacks, as 1 - erf."""
    constant = graph.make_const(f"{node.name}/one", np.ones((), np.float32))
    erf = graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [constant.output[0], erf.output[0]])
