"""The built-in tools. Their order is fixed, because it is part of every request."""

from glasshound.tools.base import Tool
from glasshound.tools.calculator import calculator
from glasshound.tools.clock import get_current_time
from glasshound.tools.files.edit import create_file, delete_file, delete_snippet, edit_file, replace_in_file
from glasshound.tools.files.read import read_file
from glasshound.tools.files.search import grep, list_files
from glasshound.tools.run_python import run_python
from glasshound.tools.shell.tools import agent_run_shell_command, shell_job

TOOLS: tuple[Tool, ...] = (
    *(list_files, read_file, grep),
    *(create_file, replace_in_file, delete_snippet, delete_file),
    *(agent_run_shell_command, shell_job, run_python),
    *(get_current_time, calculator),
)
EXTRA_TOOLS: tuple[Tool, ...] = (edit_file,)
