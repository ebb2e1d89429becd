"""The `cictm` command: the one place where the library's commands and the training's meet."""

from cictm import transform_commands
from cictm.cli import app
from cictm_training.cli import COMMANDS

for own in transform_commands.COMMANDS:
    app.command()(own)
for command in COMMANDS:
    app.command(rich_help_panel="For training your own network")(command)

if __name__ == "__main__":
    app(prog_name="cictm")
