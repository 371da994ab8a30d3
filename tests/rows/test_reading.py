"""One reader for every file of rows. A file as people save it gives the clean file's rows."""

import io
import itertools
import json

import pyarrow
import pyarrow.parquet
import pytest

from convertkit import BadInput
from convertkit.rows import lines
from convertkit.rows.columns import Columns
from convertkit.rows.reading import read_rows

TEXTS = ['Good, "very" good', "=1+1; bad\nand long", "Zürich"]
RECORDS = [{"id": f"0{n}", "text": text, "label": "no"} for n, text in enumerate(TEXTS)]
CSV = 'id,text,label\n00,"Good, ""very"" good",no\n01,"=1+1; bad\nand long",no\n02,Zürich,no\n'


def rows(content, name="rows", **columns):
    data = content if isinstance(content, bytes) else content.encode()
    return list(read_rows(io.BytesIO(data), name, Columns(**columns)))


def parquet():
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), file)
    return file.getvalue()


def separated(separator):
    return CSV.replace(",", separator).replace(f"Good{separator}", "Good,")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("piped", CSV),
        ("A.CSV", "\ufeff" + CSV.replace("\n", "\r\n").replace("id,text,label", "ID, Text ,LABEL")),
        ("a.csv", "sep=;\nReviews of 2024;;\n;;\n" + separated(";") + ";;\n\n"),
        ("a.tsv", separated("\t")),
        ("a.csv", separated(", ")),
        ("a.csv", CSV.replace("02,", "id,text,label\n02,")),
        ("a.jsonl", "\n".join(map(json.dumps, RECORDS))),
        ("a.json", json.dumps(RECORDS)),
        ("piped", json.dumps(RECORDS, indent=2)),
        ("a.parquet", parquet()),
    ],
    ids=lambda x: x if len(x) < 10 else "",
)
def test_every_form_gives_the_same_rows(name, content):
    found = [(x.number, x.id, x.text, x.pair, x.recorded) for x in rows(content, name)]
    assert found == [(n + 1, f"0{n}", x, None, {"label": "no"}) for n, x in enumerate(TEXTS)]


@pytest.mark.parametrize(
    ("content", "text", "pair"),
    [
        (
            'index\tquestion\tsentence\tlabel\n0\tWho?\t"Me, he said."\tentailment',
            "Who?",
            '"Me, he said."',
        ),
        (
            '\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\t"No one\tit" is',
            '"No one',
            'it" is',
        ),
        (
            "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n1\t2\t3\tWhy?\tHow?\t0",
            "Why?",
            "How?",
        ),
        (
            "index\tsentence1_parse\tsentence1\tsentence2\tgold_label\n0\t(S)\tA\tB\tneutral",
            "A",
            "B",
        ),
        ("gj04\t0\t*\tThey drank the pub.", "They drank the pub.", None),
        ('sentence\tlabel\n"Fine" , i think \t1', '"Fine" , i think ', None),
    ],
    ids=["QNLI", "MRPC", "QQP", "MNLI", "CoLA", "SST-2"],
)
def test_glues_files_need_no_flags(content, text, pair):
    (row,) = rows(content, "dev.tsv")
    assert (row.text, row.pair) == (text, pair)


def test_plain_lines_stay_text():
    texts = ["#fun day", "question, please", "[citation needed]", "{laughs}", "a,b"]
    for start in range(len(texts)):
        assert [x.text for x in rows("\n".join(texts[start:]))] == texts[start:]


def test_json_lines_may_follow_a_comment():
    (row,) = rows('# exported on Monday\n\n{"Text": "a", "text_pair": "b", "id": 7, "gold": 1}')
    assert (row.number, row.text, row.pair, row.id, row.gold) == (3, "a", "b", 7, 1)


def test_named_columns_and_recorded_numbers():
    content = 'review;title;label;score;scores\na;b;1;0,75;"[0.25, 0.75]"'
    (row,) = rows(content, "a.csv", text="Review", pair="title", gold="label")
    assert (row.text, row.pair, row.gold) == ("a", "b", "1")
    assert row.recorded == {"score": 0.75, "scores": [0.25, 0.75]}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "review,label\na,1", "line 1: there is no header .* --text-column"),
        ("a.csv", "id,text\n1,a\n2,b, c", "line 3: it has 3 cells and the header has 2"),
        ("a.csv", 'text,label\n"open,1\nb,0', "line 2: its quotation marks do not pair up"),
        ("a.csv", "text,sentence\na,b", "both 'text' and 'sentence'; choose one with --text-col"),
        ("a.csv", "text,text\na,b", "both 'text' and 'text'; rename one"),
        ("a.csv", "text,score\na,high", "line 2: its score is not a number"),
        ("a.csv", "text\na".encode("utf-16"), "not UTF-8"),
        ("a.txt", 'Reviews\n{"text": "a"}', "line 2: it is JSON, and the file began as plain"),
        ("a.txt", "Reviews\ntext,label\na,1", "line 2: it is a table's header"),
        ("a.json", '[{"text": "a"},\n{"text": }]', "line 2: it is not valid JSON"),
        ("a.json", '["a", "b"', "lacks a comma or its end"),
        ("a.json", '["a", 3]', "record 2: it is neither a text"),
        ("a.parquet", "text\na", "not a Parquet file"),
    ],
    ids=lambda x: "",
)
def test_what_is_not_clear_is_refused_with_its_cause(name, content, cause):
    with pytest.raises(BadInput, match=f"{name}, .*{cause}"):
        rows(content, name)


def test_a_long_array_on_one_line_is_read_whole():
    texts = [f"text {n} " * (n % 50) + "é" for n in range(3000)]
    assert [x.text for x in rows(json.dumps([{"text": x} for x in texts]))] == texts
    assert [x.text for x in rows("a" * 200_000 + "\nb")] == ["a" * 200_000, "b"]


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_LINE", 5)
    with pytest.raises(BadInput, match="line 2: it is over the limit"):
        rows("12345\n123456\n")


@pytest.mark.parametrize(
    ("start", "row"), [("", "a\n"), ("text,id\n", "a,1\n"), ("[\n", '"a",\n'), ("[", '"a", ')]
)
def test_a_file_is_read_only_as_far_as_its_rows_are_asked_for(start, row):
    file = io.BytesIO((start + row * 1_000_000).encode())
    first = list(itertools.islice(read_rows(file, "rows", Columns()), 3))
    assert [x.text for x in first] == ["a"] * 3 and file.tell() < 2**18
