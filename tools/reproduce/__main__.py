"""Reproduce the theses' experiments: python -m tools.reproduce [EXPERIMENT]...

An experiment is a module of this package with a `main()`. The results are in docs/theses.md.
"""

import pkgutil
from importlib import import_module
from pathlib import Path
from types import ModuleType

import click

from tools.shared import DATA


def load_experiments() -> dict[str, ModuleType]:
    names = [module_info.name for module_info in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = {name: import_module(f"tools.reproduce.{name}") for name in names if name[0] != "_"}
    return {name: module for name, module in modules.items() if hasattr(module, "main")}


@click.command()
@click.argument("names", metavar="[EXPERIMENT]...", nargs=-1)
@click.option(
    "--list", "list_only", is_flag=True, help="List the experiments without running them."
)
def main(names: tuple[str, ...], list_only: bool) -> None:
    """Print the theses' results and the reproduced ones. By default, run every experiment."""
    experiments = load_experiments()
    for name in sorted(set(names) - set(experiments)):
        raise click.UsageError(
            f"Unknown experiment '{name}'. Choose from {', '.join(experiments)}."
        )
    if not list_only and not DATA.is_dir():
        raise click.ClickException(f"{DATA} is missing. Set STREAMFACE_SHARED to its parent.")
    for name in names or experiments:
        print(f"{name}: {(experiments[name].__doc__ or '').splitlines()[0]}", flush=True)
        if not list_only:
            experiments[name].main()
            print()


if __name__ == "__main__":
    main()
