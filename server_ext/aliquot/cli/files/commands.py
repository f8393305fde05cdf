"""The tools and their flags. Each imports its work when it runs, and returns its exit code."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Callable

from aliquot.cli.files.arguments import Arguments, whole_number
from aliquot.model.errors import InvalidInput

_EXPRESSION = """
tests:     -name -iname -path -ipath -type -size -empty -perm -user -group -uid -gid
           -links -newer -mtime -mmin -atime -amin -ctime -cmin -true -false
actions:   -print -print0 -prune -delete
settings:  -maxdepth -mindepth -depth -xdev
operators: ( ) ! -not -a -and -o -or"""


def ls(words: list[str]) -> int:
    """List folders."""
    from aliquot.cli.files.listing import Choice, list_all
    from aliquot.cli.files.rows import Style

    takes = Arguments("ls", "[PATH]...", ls.__doc__)
    takes.flag("-l --long", "With modes, owners, sizes and times.")
    takes.flag("-n --numeric-uid-gid", "As -l, with owners as numbers.")
    takes.choice("hidden", "all", "-a --all", "Names that begin with a dot too.")
    takes.choice("hidden", "almost", "-A --almost-all", "As -a, without . and ..")
    takes.flag("-R --recursive", "All below a folder too.")
    takes.flag("-d --directory", "A folder itself.")
    takes.flag("-h --human-readable", "Sizes such as 1.5M.")
    takes.choice("order", "time", "-t", "The newest first.")
    takes.choice("order", "size", "-S", "The largest first.")
    takes.flag("-r --reverse", "In the opposite order.")
    takes.choice("marks", "folders", "-p", "With / after a folder.")
    takes.choice("marks", "all", "-F --classify", "With one of /*@|= after a name.")
    takes.flag("-N --literal", "Escape nothing in a pipe.")
    takes.flag("-1", "One to a line, as always.")
    takes.flag("--json", "Print JSON.")
    has = takes.read(words)
    choice = Choice(
        has_hidden=bool(has.hidden or has.json),
        has_dots=has.hidden == "all",
        is_recursive=has.recursive,
        is_itself=has.directory,
        order=has.order or "name",
        is_reversed=has.reverse,
    )
    style = Style(
        is_long=has.long or has.numeric_uid_gid,
        is_numeric=has.numeric_uid_gid,
        is_human=has.human_readable,
        marks_folders=has.marks == "folders",
        marks_all=has.marks == "all",
        is_literal=has.literal,
        is_json=has.json,
    )
    return list_all(has.paths or ["."], choice, style, has.threads)


def find(words: list[str]) -> int:
    """Find files."""
    from aliquot.cli.files.finding import find_all

    takes = Arguments("find", "[PATH]... [EXPRESSION]", f"{find.__doc__}\n{_EXPRESSION}")
    end = 0  # Its options come first. An expression's words only look like options.
    while end < len(words) and words[end].startswith("--"):
        end += 2 if words[end] == "--threads" else 1
    return find_all(words[end:], takes.read(words[:end]).threads)


def du(words: list[str]) -> int:
    """Add up the space that files take."""
    from aliquot.cli.files.measuring import Counting, Showing, measure_all

    takes = Arguments("du", "[PATH]...", du.__doc__)
    takes.flag("-s --summarize", "Only each PATH.")
    takes.flag("-a --all", "Files too.")
    takes.flag("-c --total", "With a grand total.")
    takes.add_argument("-d", "--max-depth", type=whole_number, metavar="N", help="Levels to show.")
    takes.choice("unit", "human", "-h --human-readable", "Sizes such as 1.5M.")
    takes.choice("unit", 1 << 10, "-k", "In KiB, the default.")
    takes.choice("unit", 1 << 20, "-m", "In MiB.")
    takes.flag("-b --bytes", "Apparent sizes, in bytes.")
    takes.flag("--apparent-size", "Lengths, rather than the space taken.")
    takes.flag("--inodes", "Count files instead.")
    takes.flag("-l --count-links", "Count a file for each of its hard links.")
    takes.flag("-x --one-file-system", "Skip other file systems.")
    takes.add_argument("--exclude", action="append", metavar="PATTERN", help="Skip what matches.")
    takes.flag("-0 --null", "End lines with NUL.")
    has = takes.read(words)
    if has.summarize and (has.all or has.max_depth):
        raise InvalidInput("-s shows only totals, so leave out -a and -d.")
    unit = 1 if has.inodes else has.unit or (1 if has.bytes else 1 << 10)
    counting = Counting(
        is_apparent=has.apparent_size or has.bytes,
        counts_inodes=has.inodes,
        counts_links=has.count_links,
        stays_on_device=has.one_file_system,
        excluded=has.exclude or [],
    )
    showing = Showing(
        has_files=has.all,
        depth=0 if has.summarize else has.max_depth,
        has_total=has.total,
        unit=None if has.unit == "human" else unit,
        end="\0" if has.null else "\n",
    )
    return measure_all(has.paths or ["."], counting, showing, has.threads)


def cp(words: list[str]) -> int:
    """Copy files. Each appears whole, and a large upload that was cut off resumes."""
    from aliquot.cli.files.copier import Rules
    from aliquot.cli.files.copying import copy_each

    takes = Arguments("cp", "SOURCE... TARGET", cp.__doc__)
    takes.flag("-R -r --recursive", "Folders too, whole.")
    takes.flag("-p", "Keep owners, and modes exactly.")
    takes.flag("-a --archive", "-R and -p.")
    takes.choice("follows", False, "-P --no-dereference", "Copy a SOURCE that is a link as one.")
    takes.choice("follows", True, "-H", "Follow a SOURCE that is a link, even with -R.")
    takes.flag("-n --no-clobber", "Replace nothing.")
    takes.flag("-u --update", "Replace only older files.")
    takes.flag("-f --force", "Replace read-only files too, as always.")
    takes.add_argument("-t", "--target-directory", metavar="FOLDER", help="The TARGET.")
    takes.flag("-T --no-target-directory", "Onto TARGET, never into it.")
    takes.flag("-v --verbose", "Name each file.")
    has = takes.read(words)
    paths = has.paths + [has.target_directory] * (is_into := has.target_directory is not None)
    if has.no_target_directory and (is_into or len(paths) > 2):
        raise InvalidInput("-T takes one source, and no -t.")
    is_whole = has.recursive or has.archive
    rules = Rules(
        is_recursive=is_whole,
        follows=not is_whole if has.follows is None else has.follows,
        preserves=has.p or has.archive,
        keeps_existing=has.no_clobber,
        keeps_newer=has.update,
        is_verbose=has.verbose,
    )
    return copy_each(paths, is_into, has.no_target_directory, rules, has.threads)


def rm(words: list[str]) -> int:
    """Remove files, for good."""
    from aliquot.cli.files.removing import Rules, remove_each

    takes = Arguments("rm", "PATH...", rm.__doc__)
    takes.flag("-R -r --recursive", "Folders too, whole.")
    takes.flag("-f --force", "One may be missing.")
    takes.flag("-d --dir", "Empty folders too.")
    takes.flag("--one-file-system", "Skip other file systems.")
    takes.flag("-v --verbose", "Name each file.")
    has = takes.read(words)
    if not (has.paths or has.force):
        raise InvalidInput("Name what to remove.")
    rules = Rules(has.recursive, has.force, has.dir, has.one_file_system, has.verbose)
    return remove_each(has.paths, rules, has.threads)


def _to_change(name: str, operands: str, about: str | None) -> Arguments:
    takes = Arguments(name, operands, about)
    takes.flag("-R --recursive", "All below a folder too.")
    takes.flag("-v --verbose", "Name each file.")
    takes.flag("-c --changes", "Name each file that changes.")
    takes.flag("-f --silent --quiet", "Do not name failures.")
    takes.add_argument("--reference", metavar="FILE", help="Take it from this file.")
    return takes


def chmod(words: list[str]) -> int:
    """Change modes, to one such as 644 or g+rwX,o-w."""
    from aliquot.cli.files.changing import Rules, change_modes

    takes = _to_change("chmod", "MODE PATH...", chmod.__doc__)
    takes.add_argument("--mode", action="append", default=[], help=argparse.SUPPRESS)
    end = words.index("--") if "--" in words else len(words)
    # A mode such as `-w` looks like an option.
    marked = [re.sub(r"^(?=-[rwxXstugoa0-7])", "--mode=", word) for word in words[:end]]
    has = takes.read(marked + words[end:])
    rules = Rules(has.recursive, has.verbose, has.changes, has.silent)
    return change_modes(has.paths, ",".join(has.mode), has.reference, rules, has.threads)


def chown(words: list[str]) -> int:
    """Change owners and groups."""
    from aliquot.cli.files.changing import Rules, change_owners

    takes = _to_change("chown", "[OWNER][:GROUP] PATH...", chown.__doc__)
    takes.flag("-h --no-dereference", "A link itself, not what it leads to.")
    has = takes.read(words)
    rules = Rules(has.recursive, has.verbose, has.changes, has.silent)
    follows = not (has.no_dereference or has.recursive)
    return change_owners(has.paths, has.reference, follows, rules, has.threads)


COMMANDS: dict[str, Callable[[list[str]], int]] = {
    tool.__name__: tool for tool in (ls, find, du, cp, rm, chmod, chown)
}


def run(name: str, words: list[str]) -> int:
    try:
        return COMMANDS[name](words)
    except BrokenPipeError:
        # Or else Python would try to send the rest once more as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except InvalidInput as error:
        message, code = error.message, 2
    except OSError as error:  # Those of files are reported as they occur.
        message, code = f"The output cannot be written: {error.strerror}.", 1
    from aliquot.cli.terminal import say

    say(message)
    return code
