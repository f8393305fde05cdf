"""What is typed on a command line or after a magic gives a value or a refusal, and nothing else."""

import asyncio
from datetime import datetime
from decimal import Decimal
from itertools import islice
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from aliquot.cli.files.expression import Expression
from aliquot.cli.files.modes import ModeChange
from aliquot.cli.files.owners import ids_of
from aliquot.cli.files.predicates import WITH_A_WORD
from aliquot.cli.ssh_hosts import named_by
from aliquot.client.flags import merged_pairs
from aliquot.client.shorthands import parse_indexes, parse_moment
from aliquot.engines.kubernetes.capacity import quantity
from aliquot.model.errors import NotFound
from aliquot.model.quantities import parse_duration, parse_size, parse_thousandths
from aliquot.model.topology import format_cpu_list, parse_cpu_list
from aliquot.model.vfolders import parse_mount
from aliquot.notebook.magics import parsing
from aliquot.notebook.ranks.numbers import label, parse_ranks
from aliquot.programs.parameters import as_code
from tests.support.inputs import many, parsed, texts, values, words

HUGE = "9" * 5000
NUMBERS = "0", "3", "12", "-", ",", ":"
MODES = *"ugoa+-=,rwxXst", "7", "644", "8"


@many
@given(texts("1", ".5", "/", "%", "e", "-", "99", "GiB", "b", "h", "30m") | values("1"))
def test_quantities(written):
    for parse in (parse_thousandths, parse_size, parse_duration):
        assert 0 <= (parsed(parse, written) or 0) <= 2**62


@many
@given(
    st.from_regex(r"[0-9]{1,18}(\.[0-9]{1,3})?", fullmatch=True),
    st.sampled_from(["", "e3", "E6", "e-3", *"numkMGTPE", *(f"{each}i" for each in "KMGTPE")]),
)
def test_a_clusters_quantity_is_what_its_own_client_reads(number, suffix):
    """The API server has refused all that is not in this grammar."""
    theirs = parse_quantity(number + suffix)
    assert abs(quantity(number + suffix) - theirs) <= theirs * Decimal("1e-20")


@many
@given(
    values("A=1", "HOME"),
    st.lists(texts("A", "=", "HOME", "|"), max_size=3),
    st.sampled_from(["--env", "--secret", "--label", "--selector"]),
)
def test_a_flags_last_pair_wins_over_a_files(from_file, pairs, flag):
    merged = parsed(merged_pairs, from_file, pairs, flag)
    if isinstance(merged, dict) and pairs and "=" in pairs[-1]:
        name, _, value = pairs[-1].partition("=")
        assert merged[name] == value


@many
@given(texts("data", "ann+", "/", "..", ".", ":ro", ":rw", ":", "vfolder://"))
def test_a_mount_stays_inside_its_vfolder(text):
    if mount := parsed(parse_mount, text, refusal=ValueError):  # A model names the field.
        assert not mount.path or {"", ".", ".."}.isdisjoint(mount.path.split("/"))


_NAMES = texts("Train", "sub1", ".", "py", most=4).filter(bool)


@many
@given(st.lists(_NAMES, min_size=1, max_size=3, unique_by=str.lower), _NAMES)
@example(["py", "sub1.py"], "sub1.")
def test_an_ssh_host_names_a_session_before_a_member_of_one(names, other):
    known = {name: SimpleNamespace(name=name) for name in names}

    async def sessions():
        return list(known.values())

    async def session(reference):
        if reference not in known:
            raise NotFound("There is no such session.")
        return known[reference]

    def read(host):
        api = SimpleNamespace(sessions=sessions, session=session)
        return parsed(asyncio.run, named_by(api, host))

    hosts = {name.lower(): each for name, each in known.items()}  # As ssh passes them on.
    for host, each in hosts.items():
        assert read(host) == (each, None)
        longer = f"sub1.{host}"
        assert read(longer) == ((hosts[longer], None) if longer in hosts else (each, "sub1"))
    if found := read(other.lower()):
        assert other.lower().endswith(found[0].name.lower())


@many
@given(texts(*NUMBERS, "all"))
def test_ranks_exist_and_read_back(text):
    if ranks := parsed(parse_ranks, text, 16):
        assert set(ranks) <= set(range(16))
        assert parse_ranks(label(ranks), 16) == ranks


@many
@given(st.sets(st.integers(0, 300)))
def test_a_list_of_cpus_reads_back(cpus):
    assert parse_cpu_list(format_cpu_list(cpus) + "\n") == cpus


@many
@given(texts(*NUMBERS, "%"))
def test_array_indexes(text):
    indexes = parsed(lambda: list(islice(parse_indexes(text), 100)))
    assert all(0 <= index < 2**31 for index in indexes or ())


@many
@given(texts("+", "2h", "22:00", ":61", "2027-03-01", "0001-01-01", "9999-12-31", "T", "Z", "+14"))
def test_a_start_time_has_a_zone(text):
    moment = parsed(parse_moment, text, datetime(2027, 3, 1))
    assert moment is None or moment.tzinfo


@many
@given(texts(*MODES), st.integers(0, 0o7777), st.booleans())
def test_a_mode_gives_permission_bits(text, mode, is_folder):
    if change := parsed(ModeChange.parse, text):
        assert 0 <= change.apply(mode, is_folder, 0o022) <= 0o7777


@many
@given(texts("root", ":", "+", "0", "4294967295", most=3))
@example(HUGE)
@example("\0:")
@example("+0:")
def test_owners_fit_a_system_call(text):
    assert all(-1 <= number < 2**32 - 1 for number in parsed(ids_of, text) or ())


_TESTS = st.tuples(
    st.sampled_from([*sorted(WITH_A_WORD.keys() - {"-newer"}), "-maxdepth"]),  # It reads a file.
    texts(*MODES, "f", "k", "*", "[", most=2),
)
_OPERATORS = st.tuples(words("(", ")", "!", "-o", "-a", "-print", "-prune", "-empty", "-exec"))


@many
@given(st.lists(_TESTS | _OPERATORS, max_size=5).map(lambda terms: [w for t in terms for w in t]))
@example(["("] * 5000)
@example(["!"] * 5000 + ["-true"])
@example(["-size", HUGE])
@example(["-maxdepth", HUGE])
def test_finds_expression(given_words):
    expression = parsed(Expression, given_words, str)
    assert expression is None or callable(expression.apply)


_ARGUMENTS = texts(
    *("--gpu ", "--env ", "--label ", "--members ", "--ranks ", "--as ", "--help", "--", "-"),
    *(" ", " ", "a=", "=", "[", "]", "(", "#", "'b c'", "x"),
)


@many
@given(st.sampled_from(["", "start ", "push ", "auto ", "status "]), _ARGUMENTS)
@example("push ", "x\\\n")
@example("push ", "'\\''")
def test_a_magics_arguments(command, line):
    def options(parser, line):
        try:
            return parsing.session_options(parser.parse(line))
        except parsing.HelpShown:
            return None

    lines = {parsing.aliquot: command + line, parsing.distributed: line, parsing.submit: line}
    for parser, its_line in lines.items():
        assert None not in (parsed(options, parser(), its_line) or {}).values()


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@many
@given(texts("[", "]", "{", "}", "true", "1", ",", ":", "-", "'a'", "#", "j", "NaN"))
@example("[" * 5000)
@example("-" * 5000 + "1")
@example("1e999")
@example("[true, 1e999]")
def test_a_notebooks_parameter_becomes_python(text):
    compile(f"name = {as_code(text)}", "cell", "exec")
