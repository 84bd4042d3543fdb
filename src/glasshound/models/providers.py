"""The providers that an entry's `type` can name. To add one that speaks a known protocol, add a row."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace


class ProviderDefaults(Struct, frozen=True):
    protocol: Literal["chat", "responses", "anthropic", "gemini"]
    key_name: str | None = None  # None if it works without a key
    url: str = ""
    url_name: str = ""  # the variable that overrides `url`, as in the provider's own tools
    other_keys: tuple[str, ...] = ()  # variables that its own tools also take a key from
    local: bool = False  # a server that users run themselves


_OPENAI = ProviderDefaults("chat", "OPENAI_API_KEY", "https://api.openai.com/v1", "OPENAI_BASE_URL")
PROVIDERS = {
    "anthropic": ProviderDefaults(
        "anthropic",
        "ANTHROPIC_API_KEY",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        other_keys=("ANTHROPIC_AUTH_TOKEN",),
    ),
    "openai": _OPENAI,
    "openai_responses": replace(_OPENAI, protocol="responses"),
    "gemini": ProviderDefaults(
        "gemini",
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        other_keys=("GOOGLE_API_KEY",),
    ),
    "openrouter": ProviderDefaults("chat", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
    "azure_openai": ProviderDefaults("chat", "AZURE_OPENAI_API_KEY", "", "AZURE_OPENAI_ENDPOINT"),
    "cerebras": ProviderDefaults("chat", "CEREBRAS_API_KEY", "https://api.cerebras.ai/v1"),
    "deepseek": ProviderDefaults("chat", "DEEPSEEK_API_KEY", "https://api.deepseek.com"),
    "fireworks": ProviderDefaults("chat", "FIREWORKS_API_KEY", "https://api.fireworks.ai/inference/v1"),
    "groq": ProviderDefaults("chat", "GROQ_API_KEY", "https://api.groq.com/openai/v1"),
    "minimax": ProviderDefaults("anthropic", "MINIMAX_API_KEY", "https://api.minimax.io/anthropic"),
    "mistral": ProviderDefaults("chat", "MISTRAL_API_KEY", "https://api.mistral.ai/v1"),
    "moonshot": ProviderDefaults("chat", "MOONSHOT_API_KEY", "https://api.moonshot.ai/v1"),
    "together": ProviderDefaults("chat", "TOGETHER_API_KEY", "https://api.together.ai/v1"),
    "xai": ProviderDefaults("chat", "XAI_API_KEY", "https://api.x.ai/v1"),
    "zai_api": ProviderDefaults("chat", "ZAI_API_KEY", "https://api.z.ai/api/paas/v4"),
    "zai_coding": ProviderDefaults("chat", "ZAI_API_KEY", "https://api.z.ai/api/coding/paas/v4"),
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
