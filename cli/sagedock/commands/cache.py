from datetime import datetime

import click

from sagedock.events import say
from sagedock.storage.run_cache import GB, RunCache
from sagedock_contract.text import printable

_MB = 1 << 20


@click.command()
@click.option("--clear", is_flag=True, help="Remove everything that is not in use.")
def cache(clear: bool) -> int:
    """List or clear the cache of installed requirements and downloaded models."""
    kept = RunCache.from_environment()
    if clear:
        before = sum(item.size for item in kept.items())
        stayed = kept.trim(0)
        say(f"Freed {(before - sum(item.size for item in stayed)) / _MB:,.0f} MB")
        if stayed:
            names = ", ".join(item.name for item in stayed)
            say(f"Kept {names}. If a job or endpoint is running, clear again when it has ended.")
        return int(bool(stayed))
    kept.remove_waste()
    items = kept.items()
    if items:
        click.echo(f"{'KIND':<12}  {'MB':>7}  {'LAST USED':<16}  NAME")
    for item in items:
        used = f"{datetime.fromtimestamp(item.last_use):%Y-%m-%d %H:%M}"
        click.echo(f"{item.kind:<12}  {item.size / _MB:>7,.1f}  {used}  {printable(item.name)}")
    total = sum(item.size for item in items)
    click.echo(f"{total / GB:.2f} GB of {kept.limit / GB:g} GB in {kept.folder}")
    return 0
