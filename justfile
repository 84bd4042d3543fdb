set positional-arguments

# List the recipes
default:
    @{{ just_executable() }} --list --unsorted

# Install the checkout into .venv, with everything that development needs
setup:
    scripts/setup dev

# Run a real turn on a local model
demo *prompt:
    scripts/demo "$*"

# Run the tests that need only Python and git; arguments go to pytest
test *arguments:
    scripts/test "$@"

# Install what the other tests need, and run them; arguments go to pytest
test-full *arguments:
    scripts/test-full "$@"

# Check style, types, layers, generated tables and workflows
lint:
    scripts/lint

# Fix style
format: setup
    .venv/bin/ruff check --fix .
    .venv/bin/ruff format .

# Run all that CI runs
ci:
    .ci/run

# Measure against pi and Code Puppy, or run another script of benchmarks/ by name
bench name="peers" *arguments: setup
    shift; PYTHONPATH=tests .venv/bin/python benchmarks/{{ quote(name) }}.py "$@"

# Regenerate the manual's tables of flags, settings and commands
reference: setup
    .venv/bin/python scripts/reference.py

# Remake the manual's pictures from real turns
screenshot: setup
    PYTHONPATH=tests .venv/bin/python scripts/screenshot.py
    PYTHONPATH=tests .venv/bin/python scripts/walk_through.py
