"""Every family. None of them imports anything of the `local` extra."""

from dataclasses import replace

from glasshound.models.local.families.gemma4.format import GEMMA4
from glasshound.models.local.families.qwen3_5.format import QWEN3_5
from glasshound.models.local.families.smollm2.format import SMOLLM2
from glasshound.models.local.families.smolvlm.format import SMOLVLM

# Gemma 4's 12B size writes as the others do, but takes media in another way, so here it reads only text.
GEMMA4_UNIFIED = replace(GEMMA4, model_type="gemma4_unified", modalities={})

FAMILIES = (GEMMA4, GEMMA4_UNIFIED, QWEN3_5, SMOLLM2, SMOLVLM)
