"""Exports torch modules as ONNX graphs."""

import logging
import warnings
from typing import NamedTuple

import onnx
import torch
from torch import nn

from controllers.policy.contract import Stage
from controllers.policy.network import Observation
from controllers.policy.writer import OPSET
from hal.errors import ReachstackError


class TorchStage(NamedTuple):
    """A `TrainedStage` that a torch module implements."""

    stage: Stage
    module: nn.Module  # Takes the stage's inputs and returns its outputs, both in contract order.
    observations: list[Observation]  # The export is verified on these recorded observations.
    output_names: list[str] | None = None  # All outputs of `module`, if it implements several stages.

    def build_inputs(self, observation: Observation) -> tuple[torch.Tensor, ...]:
        """Return the module's arguments at the first step. Each recurrent state has a zero for each action joint."""
        signals = (torch.tensor(observation[signal.tensor]) for signal in self.stage.inputs)
        return *signals, *(torch.zeros(1, len(self.stage.action.joints)) for _ in self.stage.memory)

    @torch.no_grad()
    def compute_action(self, observation: Observation) -> list[float]:
        """Return the action for `observation` at the first step of the stage."""
        outputs = self.module(*self.build_inputs(observation))
        action_index = (self.output_names or self.stage.output_names).index(self.stage.action.tensor)
        return (outputs[action_index] if isinstance(outputs, tuple) else outputs).flatten().tolist()


def export_graph(trained_stage: TorchStage) -> onnx.ModelProto:
    """Return the ONNX graph of `trained.module`, with the stage's name as the prefix of its internal names."""
    stage = trained_stage.stage
    for logger_name in ("torch.onnx", "onnxscript"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            trained_stage.module.eval(),
            trained_stage.build_inputs(trained_stage.observations[0]),
            input_names=stage.input_names,
            output_names=trained_stage.output_names or stage.output_names,
            opset_version=OPSET,
            verbose=False,
        )
    if program is None:
        raise ReachstackError(f"torch.onnx.export returned no program for stage {stage.name}")
    model = onnx.compose.add_prefix(program.model_proto, f"{stage.name}/", rename_inputs=False, rename_outputs=False)
    graph = model.graph
    for proto in (model, graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        proto.ClearField("metadata_props")  # It holds stack traces, with file paths of the training computer.
    return model
