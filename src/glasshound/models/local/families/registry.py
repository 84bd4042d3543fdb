"""Every family. Importing them imports nothing of the `local` extra."""

from glasshound.models.local.families.gemma4.format import GEMMA4, GEMMA4_UNIFIED
from glasshound.models.local.families.qwen3_5.format import QWEN3_5
from glasshound.models.local.families.smollm2.format import SMOLLM2
from glasshound.models.local.families.smolvlm.format import SMOLVLM

FAMILIES = (GEMMA4, GEMMA4_UNIFIED, QWEN3_5, SMOLLM2, SMOLVLM)
