"""Glasshound as an agent for Harbor, which runs Terminal-Bench: `harbor run -a glasshound.harbor:Glasshound`."""

import json
import shlex
import shutil
import tempfile
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, with_prompt_template
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext, ModelUsage
from harbor.utils.trajectory_utils import load_model_usage_from_trajectory
from pydantic import Field

from glasshound.models.providers import PROVIDERS

_TOKENS = {"n_input_tokens": "prompt", "n_cache_tokens": "cached", "n_output_tokens": "completion"}
_SYSTEM_PYTHON = "python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' && python3 -m venv {root}/env"
_UV_PYTHON = """
set -eu
curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL={root}/uv sh
UV_PYTHON_INSTALL_DIR={root}/python {root}/uv/uv venv --clear --seed --python 3.12 {root}/env
"""
_INSTALL = """
set -eu
{root}/env/bin/python -m pip install --quiet {needs}
cp -r {root}/package/. "$({root}/env/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"
chmod -R a+rX {root}
"""
# A task is checked after the turn, and some checks need a server that the agent started.
_RULES = """\
Whatever your commands start is ended when you finish. If the task needs a process to stay running, start it like this:
`env -i PATH="$PATH" HOME="$HOME" setsid COMMAND > /dev/null 2>&1 &`
"""


class Options(InstalledAgentOptions):
    flags: str = Field(default="", description="More flags for glasshound, such as '--max-steps 200 --thinking high'.")


class Glasshound(BaseInstalledAgent):
    capabilities = AgentCapabilities(atif=True, resume=True, skills=True, mcp_servers=True, mcp_http_headers=True)
    options_model = Options
    root = "/installed-agent/glasshound"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._reported: dict[str | None, dict[str, Any]] = {}  # totals already reported, by model; None is all models

    @staticmethod
    def name() -> str:
        return "glasshound"

    def get_version_command(self) -> str:
        return f"{self._program} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    async def install(self, environment: BaseEnvironment) -> None:
        """Install the code that Harbor has imported, so that a score belongs to it."""
        root = shlex.quote(self.root)
        await self.exec_as_root(environment, f"mkdir -p {root}/package")
        if (await environment.exec(_SYSTEM_PYTHON.format(root=root), user="root")).return_code:
            await self.ensure_system_dependencies(environment, ("curl", "ca_certificates"))
            await self.exec_as_root(environment, _UV_PYTHON.format(root=root))
        with tempfile.TemporaryDirectory() as folder:
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(Path(__file__).parent, Path(folder, "glasshound"), ignore=ignore)
            metadata = Path(folder, f"glasshound-{version('glasshound')}.dist-info", "METADATA")
            metadata.parent.mkdir()
            metadata.write_text(f"Metadata-Version: 2.1\nName: glasshound\nVersion: {version('glasshound')}\n")
            await environment.upload_dir(folder, f"{self.root}/package")
        await self.exec_as_root(environment, _INSTALL.format(root=root, needs=shlex.join(self._requirements)))

    @with_prompt_template  # type: ignore[untyped-decorator]
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        if not self._provider:
            raise ValueError(f"Name the model as PROVIDER/MODEL, where PROVIDER is one of {', '.join(PROVIDERS)}.")
        provider, logs = PROVIDERS[self._provider], shlex.quote(str(self.environment_logs_dir))
        names = (*provider.key_names, provider.url_name)
        env = {name: value for name in names if name and (value := self._get_env(name))}
        env["GLASSHOUND_HOME"] = f"{self.environment_logs_dir}/home"
        env |= self.mcp_header_env.env
        self._reported = self._reported if self._resume else {}
        await self._upload_task(environment, instruction)
        model = f"{self._provider}:{self.model_name.partition('/')[2]}"
        flags = ["-m", model, "--yes", "--set", "snapshots=false", *(["-c"] if self._resume else [])]
        turn = f"{self._program} {shlex.join([*flags, *shlex.split(self.options.flags)])} < {logs}/instruction.txt"
        try:  # status 3 is a limit reached, and what was done by then still counts
            await self.exec_as_agent(environment, f"({turn} || [ $? = 3 ]) 2>&1 | tee {logs}/glasshound.txt", env=env)
        finally:  # also after Harbor's timeout
            latest = f"$({self._program} sessions | head -1 | cut -d' ' -f1)"
            export = f'{self._program} export "$id" --format atif > {logs}/trajectory.json || rm {logs}/trajectory.json'
            await environment.exec(f'id={latest}; {self._program} stop "$id"; {export}', env=env)

    def populate_context_post_run(self, context: AgentContext) -> None:
        if (file := self.logs_dir / "trajectory.json").exists():
            totals = json.loads(file.read_text("utf-8")).get("final_metrics", {})
            tokens = {theirs: totals.get("extra", {}).get(f"all_{ours}_tokens") for theirs, ours in _TOKENS.items()}
            for name, figure in self._increase(None, tokens | {"cost_usd": totals.get("total_cost_usd")}).items():
                setattr(context, name, figure)
            models = load_model_usage_from_trajectory(file) or {}
            context.model_usage = {
                name: ModelUsage(**self._increase(name, usage.model_dump())) for name, usage in models.items()
            } or None

    def _increase(self, model: str | None, figures: dict[str, Any]) -> dict[str, Any]:
        """Harbor adds up the steps of a task, and a resumed session's trajectory holds the earlier ones too."""
        before, self._reported[model] = self._reported.get(model, {}), figures
        return {name: figure and figure - (before.get(name) or 0) for name, figure in figures.items()}

    @property
    def _requirements(self) -> list[str]:
        listed = (need.partition(";") for need in requires("glasshound") or ())
        wanted = ("", f"extra == '{self._provider}'")  # a provider's extra has its name
        return [name for name, _, marker in listed if marker.strip().replace('"', "'") in wanted]

    @property
    def _program(self) -> str:
        return f"{shlex.quote(self.root)}/env/bin/python -I -m glasshound"

    @property
    def _provider(self) -> str | None:
        named = (self.model_name or "").partition("/")[0]
        named = {"google": "gemini", "azure": "azure_openai"}.get(named, named)
        return named if named in PROVIDERS and "/" in self.model_name else None

    async def _upload_task(self, environment: BaseEnvironment, instruction: str) -> None:
        home = f"{self.environment_logs_dir}/home"
        copying = f" && cp -r {shlex.quote(self.skills_dir)}/. {shlex.quote(home)}/skills" if self.skills_dir else ""
        await self.exec_as_agent(environment, f"mkdir -p {shlex.quote(home)}/skills{copying}")
        servers = {one.name: {**one.model_dump(exclude_none=True), "type": one.transport} for one in self.mcp_servers}
        for server, refs in self.mcp_header_env.refs.items():  # the values stay out of the logs
            servers[server]["headers"] = {header: f"${{{variable}}}" for header, variable in refs.items()}
        files = {
            f"{self.environment_logs_dir}/instruction.txt": instruction,
            f"{home}/AGENTS.md": _RULES,
            f"{home}/mcp_servers.json": json.dumps({"mcp_servers": servers}),
        }
        for path, text in files.items():
            await self._upload_config_text(environment, content=text, remote_path=path, filename=Path(path).name)
