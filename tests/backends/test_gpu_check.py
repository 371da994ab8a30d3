"""The GPU check's own logic, on CPU bundles: what it refuses, and what its build keeps."""

import json
import math
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.gpu import build, contents, recording
from benchmarks.gpu.device_time import kernel_table
from benchmarks.gpu.steps import Steps, score_error
from tests.runtime.test_predict import TOKENS, export


def steps_of(bundle, plan):
    (bundle / "plan.json").write_text(json.dumps(plan))
    return Steps(bundle, device=0, rounds=1, peer=None)


def test_a_row_that_a_conversion_would_excuse_fails(net_bundle, tmp_path, monkeypatch):
    steps = steps_of(shutil.copytree(net_bundle, tmp_path / "net"), {"has_reference": True})
    reference, checking = (steps._runtime(f"verify.{x}") for x in ("reference", "checking"))
    cases = reference.read_reference(steps.model.folder, steps.manifest)
    case = max(cases, key=lambda x: len(x.outputs[0].values))
    (expected,) = case.outputs
    expected.values[0] *= 1.01
    lenient = replace(expected.tolerance, outlier_share=0.1, outlier_limit=0.1)
    planted = [replace(case, outputs=[replace(expected, tolerance=lenient)])]
    assert checking.check(steps.model, planted)["status"] == "passed"
    monkeypatch.setattr(reference, "read_reference", lambda *_: planted)
    with pytest.raises(SystemExit, match="beyond their tolerance, as outliers: 1 of"):
        steps.verify()


@pytest.mark.parametrize(
    ("got", "error"),
    [
        ({"words": [{"label": "O", "score": 0.75}]}, 0.25),
        ({"words": [{"label": "B", "score": 0.5}]}, math.inf),
        ({"words": [{"label": "O", "score": math.nan}]}, math.inf),
        ({"words": [{"label": "O"}]}, math.inf),
        ({"words": []}, math.inf),
    ],
)
def test_only_an_answers_scores_may_differ(got, error):
    assert score_error(got, {"words": [{"label": "O", "score": 0.5}]}) == error


def test_a_near_tie_is_recorded_only_where_the_precision_can_decide_it(tmp_path):
    table = np.zeros((len(TOKENS), 2))
    table[TOKENS.index("old")], table[TOKENS.index("bridge")] = (1, 1.0005), (1, 2)
    model, _ = export(tmp_path, "classify", 2, table)
    texts = ["old", "bridge"]
    assert recording.record(model, texts, {}, "fp32")["texts"] == texts
    recorded = recording.record(model, texts, {}, "fp16")
    assert (recorded["texts"], recorded["answers"]) == (["bridge"], model.predict(["bridge"]))
    with pytest.raises(SystemExit, match="only 0 of 1 texts have no near tie"):
        recording.record(model, ["old"], {}, "fp16")
    recorded["answers"][0]["score"] += 0.01
    with pytest.raises(SystemExit, match=r"text 0 is off by 0\.01"):
        steps_of(model.folder, {"recorded": recorded}).answers()


def test_a_build_makes_only_the_bundles_that_are_named_or_missing(tmp_path, monkeypatch):
    made = []

    def make(builder):
        made.append(builder.folder.name)
        (builder.bundle / "lib" / "python").mkdir(parents=True)
        return {"has_reference": builder.reference}

    def built(**options):
        made.clear()
        build.build(tmp_path / "pack", **{"keep": tmp_path / "kept", **options})
        with zipfile.ZipFile(tmp_path / "pack") as pack:
            return "".join(made), "".join(json.loads(pack.read("pack.json"))["bundles"])

    monkeypatch.setattr(contents, "bundles", lambda _: dict.fromkeys("abc", make))
    assert built(without="c") == ("ab", "ab")
    assert built(only="a", reference=False) == ("ac", "abc")
    assert built() == ("ac", "abc")  # which had no reference
    assert built(target="cuda-sm90", without="c") == ("ab", "ab")
    assert built(only="b", keep=None) == ("b", "b")
    with pytest.raises(SystemExit, match="leave none of: a, b, c"):
        built(only="d")


def test_a_tokens_profile_leaves_out_what_the_short_search_ran_too():
    def launch(name, microseconds):
        return {"name": name, "cat": "kernel", "dur": microseconds, "args": {"grid": [8, 1, 1]}}

    short = [launch("encoder", 90), *[launch("step", 3)] * 2]
    long = [launch("encoder", 95), *[launch("step", 3)] * 10]
    (row,) = kernel_table(long, short, per=4)
    assert [row[x] for x in ("name", "count", "mean_us", "total_us")] == ["step", 2, 3, 6]
