"""Gemma 4's multi-token drafter. It has no cache: it attends to the model's, and starts from its last hidden state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from glasshound.core.events import CheckpointFile
from glasshound.models.local.worker import InferenceJob

WANTS = {"output_hidden_states": True, "return_shared_kv_states": True}  # of each pass of the model


@dataclass
class Gemma4Mtp:
    assistant: Any
    embed: torch.nn.Module  # the model's own embeddings
    last_pass: Callable[[], Any]
    files: tuple[CheckpointFile, ...]
    length: int = 4

    @torch.inference_mode()
    def guess(self, ids: Sequence[int], most: int, job: InferenceJob) -> Sequence[int]:
        output, read = self.last_pass(), len(ids) - 1  # the model has drawn the last token, and not yet read it
        taken_back = output.shared_kv_states["full_attention"][0].shape[2] - read
        memory = {kind: tuple(part[:, :, :read] for part in pair) for kind, pair in output.shared_kv_states.items()}
        hidden = output.hidden_states[-1][:, -1 - taken_back, None]
        token, place = (torch.tensor([[value]], device=hidden.device) for value in (ids[-1], read))
        guesses = []
        for _ in range(most):
            job.check()
            joined = torch.cat([self.embed(token), hidden], dim=-1)
            draft = self.assistant(inputs_embeds=joined, position_ids=place, shared_kv_states=memory)
            token, hidden = draft.logits.argmax(-1), draft.last_hidden_state
            guesses.append(int(token))
        return guesses
