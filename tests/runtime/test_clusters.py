"""The manual's examples for Ray and Spark, each on a cluster that stays on 127.0.0.1."""

import os
import re
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from convertkit.tracer import installer
from tests.conftest import ROOT
from tests.runtime.test_predict import WORDS, export, one_hot

pytestmark = [pytest.mark.slow, pytest.mark.network]

# The classifier below counts these words, so each text's label is known without running it.
LABELS = {"old": "age", "bridge": "place", "baker": "person"}
FILLER = [word for word in WORDS if word.isalpha() and word not in LABELS]
ROWS = [
    {"text": " ".join([*FILLER[:count], word]), "label": label}
    for count in range(len(FILLER))
    for word, label in LABELS.items()
]

# Ray asks a cloud's metadata service about TPUs if it sees one and is not given their number.
START_RAY = """
import ray
ray.init(
    address="local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
    object_store_memory=10**8,
)
"""
START_SPARK = """
from pyspark.sql import SparkSession
SparkSession.builder.master("local[2]").config(
    map={"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
).getOrCreate()
"""


@pytest.fixture
def folder(tmp_path):
    """Holds the bundle and the table that the examples name."""
    table = one_hot({word: column for column, word in enumerate(LABELS)}, len(LABELS))
    labels = list(LABELS.values())
    export(tmp_path, "classify", len(labels), table, labels=labels, output=tmp_path / "sentiment")
    (tmp_path / "reviews").mkdir()
    for part in range(2):
        texts = [row["text"] for row in ROWS[part::2]]
        pq.write_table(pa.table({"text": texts}), tmp_path / f"reviews/{part}.parquet")
    return tmp_path


def run_example(folder, group, start, variables):
    """Runs in an environment that has only this dependency group and the runtime's needs."""
    python = folder / "environment/bin/python"
    made = installer.run_uv(["venv", "--no-project", "-p", sys.executable, str(python.parents[1])])
    assert made.returncode == 0, made.stderr
    wanted = [f"--group={ROOT}/pyproject.toml:{group}", "apache-tvm-ffi", "tokenizers"]
    installed = installer.install(python, [f"--constraint={ROOT}/constraints.txt", *wanted])
    assert installed.returncode == 0, installed.stderr

    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    (example,) = (block for block in blocks if re.search(rf"(import|from) (py)?{group}", block))
    (folder / "job.py").write_text(start + example)
    common = {
        "PYTHONPATH": str(ROOT),
        "PYSPARK_PYTHON": str(python),
        "PYTHONDONTWRITEBYTECODE": "",  # or each worker would compile the framework anew
    }
    done = subprocess.run(
        [python, "job.py"],
        cwd=folder,
        env=os.environ | common | variables,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    answered = pq.read_table(folder / "labelled").to_pylist()
    assert sorted(answered, key=str) == sorted(ROWS, key=str)


def test_ray_data_labels_a_table(folder):
    # Without this file Ray asks metadata services which cloud it is in, even with statistics off.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    variables = {
        "HOME": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray on 127.0.0.1
    }
    run_example(folder, "ray", START_RAY, variables)


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java 17 or later")
def test_spark_labels_a_table(folder):
    variables = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",  # so short a job never repays compiling
    }
    run_example(folder, "spark", START_SPARK, variables)
