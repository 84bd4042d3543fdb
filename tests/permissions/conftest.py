import pytest

from glasshound.core.claude_settings import ClaudeSettings
from glasshound.engine.approval_policy import ApprovalPolicy
from glasshound.tools.context import ToolContext
from glasshound.tools.registry import BUILT_IN_TOOLS

SHELL = "agent_run_shell_command"


class PolicyProbe:
    """Asks the approval policy about calls, and runs none of them."""

    def __init__(self, rig):
        self.rig = rig

    def rules(self, *lines):
        self.rig.write(self.rig.home / "allow_rules.txt", "".join(f"{line}\n" for line in lines))

    def permissions(self):
        claude = ClaudeSettings.read(self.rig.project)
        return ApprovalPolicy(ToolContext(self.rig.project, self.rig.home / "spill", claude_settings=claude))

    def need(self, command):
        tool = BUILT_IN_TOOLS[SHELL]
        return self.permissions().requirement(tool, tool.validate({"command": command}), "ask")

    def verdict(self, name, /, **arguments):
        tool = BUILT_IN_TOOLS[name]
        ruling = self.permissions().ruling(tool, tool.validate(arguments), name)
        return ruling and ruling.verdict

    def of_command(self, command, **more):
        return self.verdict(SHELL, command=command, **more)


@pytest.fixture
def policy(rig, monkeypatch):
    monkeypatch.setenv("HOME", str(rig.home.parent))
    return PolicyProbe(rig)
