"""The commands and their flags. Each imports its work when it runs."""

import re
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from aliquot.cli.terminal import AsJson

app = typer.Typer(
    no_args_is_help=True,
    help="Work on many files at once: here, at vfolder://NAME/PATH, or at an fsspec URL.",
    rich_markup_mode=None,
)


def _command(cls: type[TyperCommand] = TyperCommand) -> Callable[[Callable[..., None]], object]:
    return app.command(cls=cls, context_settings={"help_option_names": ["--help"]})  # -h is GNU's.


def _flag(*names: str, does: str) -> Any:
    return typer.Option(*names, help=does)


Paths = Annotated[list[str], typer.Argument(metavar="PATH...")]
PathsOrHere = Annotated[list[str] | None, typer.Argument(metavar="[PATH]...")]
Recursive = Annotated[bool, _flag("--recursive", "-R", does="All below a folder too.")]
Whole = Annotated[bool, _flag("--recursive", "-R", "-r", does="Folders too, whole.")]
Verbose = Annotated[bool, _flag("--verbose", "-v", does="Name each file.")]
Changes = Annotated[bool, _flag("--changes", "-c", does="Name each file that changes.")]
Silent = Annotated[bool, _flag("--silent", "--quiet", "-f", does="Do not name failures.")]
Human = Annotated[bool, _flag("--human-readable", "-h", does="Sizes such as 1.5M.")]
Reference = Annotated[str | None, typer.Option(metavar="FILE", help="Take it from this file.")]
Threads = Annotated[
    int | None,
    typer.Option(min=1, max=1024, metavar="N", help="At most. By default 64, or 16 for a store."),
]


class _FindCommand(TyperCommand):
    """Its options come first. The rest is an expression, whose words only look like options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = 0
        while end < len(args) and args[end].startswith("--") and args[end] != "--":
            end += 2 if args[end] == "--threads" else 1
        rest = args[end + 1 :] if args[end : end + 1] == ["--"] else args[end:]
        return super().parse_args(ctx, [*args[:end], "--", *rest])


class _ChmodCommand(TyperCommand):
    """A mode such as `-w` looks like an option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        marked = [re.sub(r"^(?=-[rwxXstugoa0-7])", "--mode=", each) for each in args[:end]]
        return super().parse_args(ctx, marked + args[end:])


@_command()
def ls(
    paths: PathsOrHere = None,
    long: Annotated[bool, _flag("--long", "-l", does="With modes, sizes and times.")] = False,
    numeric: Annotated[bool, _flag("--numeric-uid-gid", "-n", does="-l, with ids.")] = False,
    all: Annotated[bool, _flag("--all", "-a", does="Names that begin with a dot too.")] = False,
    almost_all: Annotated[bool, _flag("--almost-all", "-A", does="But not . and ..")] = False,
    recursive: Recursive = False,
    directory: Annotated[bool, _flag("--directory", "-d", does="A folder itself.")] = False,
    human: Human = False,
    by_time: Annotated[bool, _flag("-t", does="The newest first.")] = False,
    by_size: Annotated[bool, _flag("-S", does="The largest first.")] = False,
    reverse: Annotated[bool, _flag("--reverse", "-r", does="In the opposite order.")] = False,
    slash: Annotated[bool, _flag("-p", does="With / after a folder.")] = False,
    classify: Annotated[bool, _flag("--classify", "-F", does="With one of /*@|=.")] = False,
    literal: Annotated[bool, _flag("--literal", "-N", does="Escape nothing in a pipe.")] = False,
    _one: Annotated[bool, _flag("-1", does="One to a line, as always.")] = False,
    as_json: AsJson = False,
    threads: Threads = None,
) -> None:
    """List folders."""
    from aliquot.cli.fs.listing import Choice, list_all
    from aliquot.cli.fs.rows import Style

    if by_time and by_size:
        raise typer.BadParameter("Sort by -t or by -S, not both.")
    order = "time" if by_time else "size" if by_size else "name"
    choice = Choice(all or almost_all or as_json, all, recursive, directory, order, reverse)
    style = Style(long or numeric, numeric, human, slash, classify, literal, as_json)
    list_all(paths or ["."], choice, style, threads)


@_command(_FindCommand)
def find(
    words: Annotated[list[str] | None, typer.Argument(metavar="[PATH]... [EXPRESSION]")] = None,
    threads: Threads = None,
) -> None:
    """Find files.

    \b
    Tests:     -name -iname -path -ipath -type -size -empty -perm -user -group -uid -gid
               -links -newer -mtime -mmin -atime -amin -ctime -cmin -true -false
    Actions:   -print -print0 -prune -delete
    Options:   -maxdepth -mindepth -depth -xdev
    Operators: ( ) ! -not -a -and -o -or
    """
    from aliquot.cli.fs.finding import find_all

    find_all(words or [], threads)


@_command()
def du(
    paths: PathsOrHere = None,
    summarize: Annotated[bool, _flag("--summarize", "-s", does="Only each PATH.")] = False,
    all: Annotated[bool, _flag("--all", "-a", does="Files too.")] = False,
    total: Annotated[bool, _flag("--total", "-c", does="With a grand total.")] = False,
    max_depth: Annotated[
        int | None, typer.Option("--max-depth", "-d", min=0, metavar="N", help="Levels to show.")
    ] = None,
    human: Human = False,
    in_bytes: Annotated[bool, _flag("--bytes", "-b", does="Apparent sizes, in bytes.")] = False,
    in_kib: Annotated[bool, _flag("-k", does="In KiB, the default.")] = False,
    in_mib: Annotated[bool, _flag("-m", does="In MiB.")] = False,
    apparent: Annotated[bool, _flag("--apparent-size", does="Not the space taken.")] = False,
    inodes: Annotated[bool, _flag("--inodes", does="Count files instead.")] = False,
    count_links: Annotated[bool, _flag("--count-links", "-l", does="Every hard link.")] = False,
    one_device: Annotated[bool, _flag("--one-file-system", "-x", does="Skip mounts.")] = False,
    exclude: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Skip.")] = None,
    null: Annotated[bool, _flag("--null", "-0", does="End lines with NUL.")] = False,
    threads: Threads = None,
) -> None:
    """Add up the space that files take."""
    from aliquot.cli.fs.measuring import Counting, Showing, measure_all

    if summarize and (all or max_depth):
        raise typer.BadParameter("-s shows only totals, so leave out -a and -d.")
    if human + in_kib + in_mib > 1:
        raise typer.BadParameter("Give only one of -h, -k and -m.")
    is_exact = inodes or (in_bytes and not (in_kib or in_mib))
    unit = None if human else 1 if is_exact else 1 << 20 if in_mib else 1 << 10
    counting = Counting(apparent or in_bytes, inodes, count_links, one_device, exclude or [])
    showing = Showing(all, 0 if summarize else max_depth, total, unit, "\0" if null else "\n")
    measure_all(paths or ["."], counting, showing, threads)


@_command()
def cp(
    paths: Annotated[list[str], typer.Argument(metavar="SOURCE... TARGET")],
    recursive: Whole = False,
    preserve: Annotated[bool, _flag("-p", does="Keep owners, and modes exactly.")] = False,
    archive: Annotated[bool, _flag("--archive", "-a", does="-R and -p.")] = False,
    no_follow: Annotated[bool, _flag("--no-dereference", "-P", does="Copy links.")] = False,
    follow: Annotated[bool, _flag("-H", does="Follow a SOURCE that is a link.")] = False,
    no_clobber: Annotated[bool, _flag("--no-clobber", "-n", does="Replace nothing.")] = False,
    update: Annotated[bool, _flag("--update", "-u", does="Replace only older files.")] = False,
    _force: Annotated[bool, _flag("--force", "-f", does="Read-only ones too, as always.")] = False,
    into: Annotated[
        str | None, typer.Option("--target-directory", "-t", metavar="FOLDER", help="The TARGET.")
    ] = None,
    onto: Annotated[bool, _flag("--no-target-directory", "-T", does="Not into TARGET.")] = False,
    verbose: Verbose = False,
    threads: Threads = None,
) -> None:
    """Copy files. Each appears whole, and a large upload that was cut off resumes."""
    from aliquot.cli.fs.copier import Rules
    from aliquot.cli.fs.copying import copy_each

    if into is not None and onto:
        raise typer.BadParameter("Give -t or -T, not both.")
    *sources, target = paths if into is None else [*paths, into]
    whole = recursive or archive
    follows = follow or not (no_follow or whole)
    rules = Rules(whole, follows, preserve or archive, no_clobber, update, verbose)
    copy_each(sources, target, into is not None, onto, rules, threads)


@_command()
def rm(
    paths: Annotated[list[str] | None, typer.Argument(metavar="PATH...")] = None,
    recursive: Whole = False,
    force: Annotated[bool, _flag("--force", "-f", does="One may be missing.")] = False,
    empty: Annotated[bool, _flag("--dir", "-d", does="Empty folders too.")] = False,
    one_device: Annotated[bool, _flag("--one-file-system", does="Skip mounts.")] = False,
    verbose: Verbose = False,
    threads: Threads = None,
) -> None:
    """Remove files, for good."""
    from aliquot.cli.fs.removing import Rules, remove_each

    if not (paths or force):
        raise typer.BadParameter("Name what to remove.")
    remove_each(paths or [], Rules(recursive, force, empty, one_device, verbose), threads)


@_command(_ChmodCommand)
def chmod(
    words: Annotated[list[str], typer.Argument(metavar="MODE PATH...")],
    recursive: Recursive = False,
    verbose: Verbose = False,
    changes: Changes = False,
    silent: Silent = False,
    reference: Reference = None,
    dashed: Annotated[list[str] | None, typer.Option("--mode", hidden=True)] = None,
    threads: Threads = None,
) -> None:
    """Change modes, to one such as 644 or g+rwX,o-w."""
    from aliquot.cli.fs.changing import Rules, change_modes

    rules = Rules(recursive, verbose, changes, silent)
    change_modes(words, ",".join(dashed or ()), reference, rules, threads)


@_command()
def chown(
    words: Annotated[list[str], typer.Argument(metavar="[OWNER][:GROUP] PATH...")],
    recursive: Recursive = False,
    no_follow: Annotated[bool, _flag("--no-dereference", "-h", does="A link itself.")] = False,
    verbose: Verbose = False,
    changes: Changes = False,
    silent: Silent = False,
    reference: Reference = None,
    threads: Threads = None,
) -> None:
    """Change owners and groups."""
    from aliquot.cli.fs.changing import Rules, change_owners

    rules = Rules(recursive, verbose, changes, silent)
    change_owners(words, reference, not (no_follow or recursive), rules, threads)
