import getpass
import sys
from typing import Any

import click

from sagedock.commands import options
from sagedock.images import catalogue
from sagedock.images.pushing.run import Pushed, push_images


@click.command()
@options.any_frameworks
@click.option(
    "--job",
    type=click.Choice(catalogue.JOBS),
    help="Push only the training or the inference image.",
)
@click.option(
    "--device",
    type=click.Choice(catalogue.devices()),
    help="Push the images for this device.  [default: cpu]",
)
@options.framework_version
@click.option("--image", metavar="NAME", help="Push this local image instead of sagedock's.")
@click.option(
    "--tag",
    "tags",
    metavar="TAG",
    multiple=True,
    help="Push under this tag instead of the image's own tags. Repeatable.",
)
@click.option("--region", metavar="NAME", help="The ECR region.  [default: from your AWS settings]")
@click.option(
    "--registry", metavar="HOST[/NAMESPACE]", help="Push to this registry instead of ECR."
)
@click.option(
    "--username",
    metavar="NAME",
    help="Log in to --registry as this user.  [default: your Docker login]",
)
@click.option(
    "--password-stdin",
    "password",
    is_flag=True,
    help="Read the password for --username from standard input.",
)
def push(frameworks: tuple[str, ...], password: bool, **settings: Any) -> None:
    """Push the built images of each FRAMEWORK, or of all frameworks, to Amazon ECR.

    Repositories are created as needed. Each image is pushed under its version tag and its device
    tag, such as cpu. Each URI is printed with its digest. Your Docker logins and local tags are
    not changed.

    \b
    Examples:
      sagedock push pytorch --device gpu --region eu-west-1
      sagedock push --image my-server:1.2
      sagedock push --registry registry.example.com/team --username me --password-stdin <token
    """
    if password and not settings["username"]:
        raise click.UsageError("--password-stdin needs --username.")
    secret = _read_password() if password else None
    push_images(*frameworks, password=secret, on_pushed=_report, **settings)


def _read_password() -> str:
    if sys.stdin.isatty():
        return getpass.getpass()
    try:
        # Not one line: some registries take a whole JSON key as the password.
        return sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise click.UsageError("The password is not UTF-8 text. Save it as UTF-8.") from None


def _report(pushed: Pushed) -> None:
    for uri in pushed.uris:
        click.echo(f"{uri}  {pushed.digest}")
