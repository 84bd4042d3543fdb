"""The providers that an entry's `type` can name. To add one that speaks a known protocol, add a row."""

import re
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace


class ProviderDefaults(Struct, frozen=True):
    protocol: Literal["chat", "responses", "anthropic", "gemini", "bedrock"]
    key_name: str | None = None  # None if it works without a key
    url: str = ""
    url_name: str = ""  # the variable that overrides `url`, as in the provider's own tools
    other_keys: tuple[str, ...] = ()  # variables that its own tools also take a key from
    local: bool = False  # a server that users run themselves
    cloud: bool = False  # it signs in with a cloud account, and has no list of models
    listed_as: str = ""  # its id in genai-prices and in known_models.json
    other_hosts: str = ""  # a pattern for the hosts that charge its prices, besides the one in `url`
    default_model: str = ""  # for a user who has its key and has chosen no model
    own_models: str = ""  # a pattern for the names that need no prefix

    @property
    def key_names(self) -> list[str]:
        return [name for name in (self.key_name, *self.other_keys) if name]


def _chat(key_name: str, url: str, listed_as: str, default_model: str = "") -> ProviderDefaults:
    return ProviderDefaults("chat", key_name, url, listed_as=listed_as, default_model=default_model)


_OPENAI = ProviderDefaults("chat", "OPENAI_API_KEY", "https://api.openai.com/v1", "OPENAI_BASE_URL", listed_as="openai")
_AZURE = ProviderDefaults(
    "chat",
    "AZURE_OPENAI_API_KEY",
    url_name="AZURE_OPENAI_ENDPOINT",
    listed_as="azure",
    other_hosts=r".+\.(openai|cognitiveservices|services\.ai)\.azure\.com",
)
# If several have a key, the first gives the default model.
PROVIDERS = {
    "anthropic": ProviderDefaults(
        "anthropic",
        "ANTHROPIC_API_KEY",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        other_keys=("ANTHROPIC_AUTH_TOKEN",),
        listed_as="anthropic",
        default_model="claude-sonnet-5-5",
        own_models="claude-.+",
    ),
    # Other hosts serve gpt-oss, and OpenAI does not.
    "openai": replace(_OPENAI, default_model="gpt-6.2-sol", own_models="gpt-(?!oss).+"),
    "openai_responses": replace(_OPENAI, protocol="responses"),
    "gemini": ProviderDefaults(
        "gemini",
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        other_keys=("GOOGLE_API_KEY",),
        listed_as="google",
        default_model="gemini-3.8-flash",
        own_models="gemini-.+",
    ),
    "openrouter": _chat(
        "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1", "openrouter", "anthropic/claude-sonnet-5.5"
    ),
    "azure_openai": _AZURE,
    "azure_openai_responses": replace(_AZURE, protocol="responses"),
    "cerebras": _chat("CEREBRAS_API_KEY", "https://api.cerebras.ai/v1", "cerebras", "gpt-oss-120b"),
    "deepseek": _chat("DEEPSEEK_API_KEY", "https://api.deepseek.com", "deepseek", "deepseek-v4-pro"),
    "fireworks": _chat(
        "FIREWORKS_API_KEY", "https://api.fireworks.ai/inference/v1", "fireworks", "accounts/fireworks/models/kimi-k3"
    ),
    "groq": _chat("GROQ_API_KEY", "https://api.groq.com/openai/v1", "groq", "openai/gpt-oss-120b"),
    "minimax": replace(
        _chat("MINIMAX_API_KEY", "https://api.minimax.io/anthropic", "minimax", "MiniMax-M3"), protocol="anthropic"
    ),
    "mistral": _chat("MISTRAL_API_KEY", "https://api.mistral.ai/v1", "mistral", "mistral-medium-latest"),
    "moonshot": _chat("MOONSHOT_API_KEY", "https://api.moonshot.ai/v1", "moonshotai", "kimi-k2.7-code"),
    "together": replace(
        _chat("TOGETHER_API_KEY", "https://api.together.ai/v1", "together", "zai-org/GLM-5.3"),
        other_hosts=r"api\.together\.xyz",
    ),
    "xai": _chat("XAI_API_KEY", "https://api.x.ai/v1", "x-ai", "grok-4.7"),
    # These have no default, because the key does not say whether it is for the coding plan.
    "zai_api": _chat("ZAI_API_KEY", "https://api.z.ai/api/paas/v4", "zai"),
    "zai_coding": _chat("ZAI_API_KEY", "https://api.z.ai/api/coding/paas/v4", "zai"),
    "bedrock": ProviderDefaults(
        "bedrock",
        url_name="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        other_keys=("AWS_BEARER_TOKEN_BEDROCK",),
        cloud=True,
        listed_as="aws",
        other_hosts=r"bedrock-runtime\.[a-z\d-]+\.amazonaws\.com",
    ),
    "vertex": ProviderDefaults(
        "gemini",
        url_name="GOOGLE_VERTEX_BASE_URL",
        cloud=True,
        listed_as="google",
        other_hosts=r"([a-z\d-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com",
    ),
    "ollama": ProviderDefaults("chat", None, "http://localhost:11434", "OLLAMA_HOST", local=True),
    "lmstudio": ProviderDefaults(
        "chat", None, "http://localhost:1234", "LMSTUDIO_BASE_URL", other_keys=("LM_API_TOKEN",), local=True
    ),
    "llama_server": ProviderDefaults(
        "chat", None, "http://localhost:8080", "LLAMA_BASE_URL", other_keys=("LLAMA_API_KEY",), local=True
    ),
}
HOSTED = {
    **PROVIDERS,
    "custom_openai": ProviderDefaults("chat"),
    "custom_openai_responses": ProviderDefaults("responses"),
    "custom_anthropic": ProviderDefaults("anthropic"),
    "custom_gemini": ProviderDefaults("gemini"),
}


def maker_of(model: str) -> str | None:
    """Return the provider whose own models are named like this one."""
    makers = (name for name, row in PROVIDERS.items() if row.own_models and re.fullmatch(row.own_models, model.lower()))
    return next(makers, None)
