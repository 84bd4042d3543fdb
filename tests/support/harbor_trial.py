"""Run by Harbor's Python: `FOLDER PROJECT SECONDS`, with JSON as input. Prints what Harbor learns at each step."""

import asyncio
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

from harbor.agents.factory import AgentFactory
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import EnvironmentConfig, MCPServerConfig
from harbor.models.trial.paths import TrialPaths
from harbor.trial.trial import Trial

folder, project, seconds = Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])
given = json.load(sys.stdin)


class Here(BaseEnvironment):
    @staticmethod
    def type():
        return "here"

    def _validate_definition(self):
        pass

    start = stop = download_file = download_dir = None  # the trial's own business

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, target_path)

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        """Like a container's, a command gets none of Harbor's variables for the model, and outlives a timeout."""
        bare = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA")}
        pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            "bash", "-c", command, cwd=project, env=bare | (env or {}), **pipes
        )
        out, err = await process.communicate()
        return ExecResult(stdout=out.decode(), stderr=err.decode(), return_code=process.returncode)


async def main():
    paths = TrialPaths(trial_dir=folder / "trial")
    paths.mkdir()
    environment = Here(folder, "task", "trial", paths, EnvironmentConfig())
    agent = AgentFactory.create_agent_from_import_path(
        "glasshound.harbor:Glasshound",
        logs_dir=paths.agent_dir,
        model_name="ollama/scripted",
        environment_logs_dir=paths.agent_dir,
        flags="--max-steps 2 --set mcp_start_timeout=30",
        mcp_servers=[MCPServerConfig(**server) for server in given.get("servers", ())],
        skills_dir=given.get("skills"),
        extra_env=given.get("variables"),
    )
    Trial._validate_agent_capabilities(Mock(agent=agent, user_agent=None))  # as for a task that has skills
    agent.root = str(folder.parent / "installed agent")
    if not Path(agent.root).exists():
        await agent.install(environment)
    version = agent.parse_version((await environment.exec(agent.get_version_command())).stdout)
    for step, instruction in enumerate(given["instructions"]):
        context = AgentContext()
        with suppress(TimeoutError):
            await asyncio.wait_for((agent.resume if step else agent.run)(instruction, environment, context), seconds)
        agent.populate_context_post_run(context)
        context.metadata = {"version": version}
        print(context.model_dump_json())


asyncio.run(main())
