"""The options shared by the commands that write files."""

import click

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Allow replacing files that streamface did not write."
)
