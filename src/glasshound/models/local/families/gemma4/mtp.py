"""Gemma 4's multi-token drafter. It has no cache: it attends to the model's, and starts from its last hidden state."""

from collections.abc import Sequence
from typing import ClassVar

import torch

from glasshound.models.local.families.base import MtpDrafter
from glasshound.models.local.worker import InferenceJob


class Gemma4Mtp(MtpDrafter):
    pass_options: ClassVar = {"output_hidden_states": True, "return_shared_kv_states": True}

    def fits_model(self) -> bool:
        shape: tuple[int, ...] = self.model.get_input_embeddings().weight.shape
        return shape == (self.assistant.vocab_size, self.assistant.backbone_hidden_size)

    @torch.inference_mode()
    def guess(self, ids: Sequence[int], limit: int, job: InferenceJob) -> Sequence[int]:
        output, read = self.last_pass(), len(ids) - 1  # the last token is sampled, but has not been fed back
        taken_back = output.shared_kv_states["full_attention"][0].shape[2] - read
        device = self.assistant.device  # the model may be spread over several
        shared = output.shared_kv_states.items()
        states = {kind: tuple(part[:, :, :read].to(device) for part in pair) for kind, pair in shared}
        hidden = output.hidden_states[-1][:, -1 - taken_back, None].to(device)
        token, position = (torch.tensor([[value]], device=device) for value in (ids[-1], read))
        guesses = []
        for _ in range(limit):
            job.check()
            joined = torch.cat([self.model.get_input_embeddings()(token).to(device), hidden], dim=-1)
            draft = self.assistant(inputs_embeds=joined, position_ids=position, shared_kv_states=states)
            token, hidden = draft.logits.argmax(-1), draft.last_hidden_state
            guesses.append(int(token))
        return guesses
