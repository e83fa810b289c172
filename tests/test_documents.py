import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.documents import read_document, read_documents, read_text
from extender.errors import BadInput
from extender.units import GIB, gib

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)
)
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 30)
)
ALIAS_TOWER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 80))


@pytest.mark.parametrize(
    "content",
    [
        "a: 1\nb: [x]\n",
        "\ufeffa: 1\r\nb: [x]\r\n",
        b"\xef\xbb\xbf\r\n---\r\na: 1\r\nb:\r\n- x\r\n---\r\n",
        '\ufeff{\n\t"a": 1,\n\t"b": ["x"]\n}',
        "{a: 1, b: [x]}",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert read_document(content) == {"a": 1, "b": ["x"]}


def test_empty_documents_between_others_are_skipped():
    assert read_documents("---\n# none\n---\na: 1\n---\n---\nb: 2\n") == [{"a": 1}, {"b": 2}]


def test_scalars_that_yaml_1_1_would_misread_stay_text():
    assert read_document("[0512, 1:30, 2024-01-01, 1e-05, 1_024, yes]") == [
        *("0512", "1:30", "2024-01-01"),
        *(1e-05, 1024, True),
    ]


def test_a_merged_block_may_be_overridden_and_merged_again():
    text = "a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2}\nc: {<<: *b}"

    assert read_document(text)["c"] == {"x": 1, "y": 2}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(ALIAS_BOMB, "aliases expand", id="alias bomb"),
        pytest.param(MERGE_BOMB, "aliases expand", id="merge bomb"),
        pytest.param(ALIAS_TOWER, "nested more than 64", id="alias tower"),
        pytest.param("[" * 100_000, "nested more than 64", id="unclosed brackets"),
        pytest.param("[" * 100 + "]" * 100, "nested more than 64", id="deep JSON"),
        pytest.param("a: " + "{b: " * 50_000, "nested more than 64", id="deep flow"),
        pytest.param("- " * 50_000, "nested more than 64", id="deep block"),
        pytest.param("#" * (5 << 20), "larger than the limit", id="large"),
        pytest.param("a: " + "9" * 5000, "cannot be read", id="long number"),
        ("```yaml\na: 1\n```", "Markdown fence"),
        ("name: {{ .Release.Name }}", "render the template"),
        ("a:\u00a01\nb: 2", "no-break space"),
        ('// mine\n{\n "a": 1\n}', "remove the comment"),
        ("&a [*a]", "contains itself"),
        ("a: 1\na: 2", "'a' is given twice"),
        ('{"a": 1, "a": 2}', "'a' is given twice"),
        ("a:\n\tb: 1", r"line 2.*not tabs"),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
        ("a: !!bool perhaps", "!!tag"),
        ("a: 1".encode("utf-16"), "not UTF-8"),
        ("# nothing", "is empty"),
        ("a: 1\n---\nb: 1", "holds 2 documents"),
    ],
)
def test_bad_input_is_refused_with_its_cause(content, cause):
    with pytest.raises(BadInput, match=cause):
        read_document(content)


def test_a_file_is_named_when_it_is_missing_or_too_large(tmp_path):
    (tmp_path / "large").write_text("x" * 2049)

    with pytest.raises(BadInput, match=r"cannot read .*absent"):
        read_text(tmp_path / "absent")
    with pytest.raises(BadInput, match="large is larger than the limit of 2 KiB"):
        read_text(tmp_path / "large", max_bytes=2048)


FRAGMENTS = [
    *"[]{}:,-?&*!|>'\"#%\n\t a1.\0",
    "<<",
    "!!int ",
    "!!set ",
    "!!map ",
    "---",
    ": ",
    "\ud800",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join))
def test_any_text_gives_documents_or_bad_input(text):
    try:
        documents = read_documents(text)
    except BadInput as error:
        assert str(error).startswith("the document")
    else:
        assert documents == read_documents("\ufeff" + text.replace("\n", "\r\n"))


def test_json_with_escapes_that_yaml_lacks_is_read():
    assert read_document(json.dumps({"a": "\U0001f600"})) == {"a": "\U0001f600"}


def test_sizes_keep_a_decimal_only_while_it_matters():
    sizes = [gib(size * GIB) for size in (131.2, 4.63, 8, 0)]

    assert sizes == ["131 GiB", "4.6 GiB", "8 GiB", "0 GiB"]
