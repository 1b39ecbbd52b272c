"""Write the trained networks as 8-bit ONNX: python -m tools.train.export WORK.

Writes WORK/proposals.onnx and WORK/landmarks.onnx, which run in under half the time of the
floating-point networks.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn
from torch.nn import functional

from tools.train.landmarks import HardNegativePool, LandmarkNetwork, sample_batch
from tools.train.proposals import PatchBatches, ProposalNetwork

_STEM_STRIDE = 4


class _StackedStem(nn.Module):
    """The first convolution, on 4x4 blocks stacked as channels. One channel vectorises badly."""

    def __init__(self, stem: nn.Conv2d) -> None:
        super().__init__()
        self.padding = (stem.padding[0], _STEM_STRIDE - stem.padding[0]) * 2
        kernel_padding = 2 * _STEM_STRIDE - stem.kernel_size[0]
        weight = functional.pad(stem.weight.detach(), (0, kernel_padding, 0, kernel_padding))
        self.conv = nn.Conv2d(_STEM_STRIDE**2, len(weight), 2, bias=False)
        self.conv.weight.data = functional.pixel_unshuffle(weight, _STEM_STRIDE).contiguous()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.conv(_SpaceToDepth.apply(functional.pad(pixels, self.padding)))


class _SpaceToDepth(torch.autograd.Function):
    @staticmethod
    def forward(_context: object, pixels: Tensor) -> Tensor:
        return functional.pixel_unshuffle(pixels, _STEM_STRIDE)

    @staticmethod
    def symbolic(graph: torch.Graph, pixels: torch.Value) -> torch.Value:
        return graph.op("SpaceToDepth", pixels, blocksize_i=_STEM_STRIDE)


class _CalibrationInputs(quantization.CalibrationDataReader):
    def __init__(self, inputs: np.ndarray) -> None:
        self._feeds = ({"pixels": pixels[None]} for pixels in inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def export_network(
    network: nn.Module, calibration_inputs: Tensor, dynamic_axes: list[int], path: Path
) -> None:
    """`calibration_inputs` set the 8-bit ranges. The network's first layer is replaced."""
    calibration_inputs = calibration_inputs.cpu()
    network.body[0][0] = _StackedStem(network.body[0][0])
    with tempfile.TemporaryDirectory() as directory:
        float_path = Path(directory, "float.onnx")
        torch.onnx.export(
            network.eval(), (calibration_inputs[:1],), float_path, dynamo=False,
            opset_version=17, input_names=["pixels"], dynamic_axes={"pixels": dynamic_axes},
        )  # fmt: skip
        quantization.quant_pre_process(float_path, float_path, skip_symbolic_shape=True)
        model = onnx.load(float_path)
    model.model_version = 2
    # The input's normalisation and the head stay in floating point.
    names = [node.name for node in model.graph.node]
    quantization.quantize_static(
        model, path, _CalibrationInputs(calibration_inputs.numpy()),
        quantization.QuantFormat.QOperator, ["Conv", "Gemm", "Relu", "Add", "Flatten"],
        nodes_to_exclude=[name for name in names if name[0] == "/" and "body" not in name],
        activation_type=quantization.QuantType.QUInt8, per_channel=True,
        reduce_range=True,  # Full 8-bit weights overflow on processors without VNNI.
    )  # fmt: skip


def _load_weights(path: Path) -> dict[str, Tensor]:
    return torch.load(path, map_location="cpu")["weights"]


def main(work_directory: Path) -> None:
    torch.manual_seed(0)
    patches = PatchBatches(work_directory)
    proposals, landmarks = ProposalNetwork(), LandmarkNetwork()
    proposals.load_state_dict(_load_weights(work_directory / "proposals.pt"))
    export_network(
        proposals, patches.sample_batch(60)[0], [2, 3], work_directory / "proposals.onnx"
    )
    landmarks.load_state_dict(_load_weights(work_directory / "landmarks.pt"))
    pool = HardNegativePool(patches.face_batches.scenes, 1000)
    crops = sample_batch(patches.face_batches, pool, [170, 10, 5, 15])[0]
    export_network(landmarks, crops, [], work_directory / "landmarks.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
