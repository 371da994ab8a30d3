"""Installing an environment with uv, from indexes that are folders."""

import os
import subprocess
import zipfile

import pytest

import convertkit
from convertkit.tracer.environments import Environment
from convertkit.tracer.installer import pip_settings


def index(folder, version="1.0"):
    """An index with one release of the package `probe`. Gives its address."""
    (folder / "probe").mkdir(parents=True)
    name, info = f"probe-{version}-py3-none-any.whl", f"probe-{version}.dist-info"
    with zipfile.ZipFile(folder / "probe" / name, "w") as wheel:
        wheel.writestr("probe.py", f"print({folder.name!r})")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: probe\nVersion: {version}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    (folder / "probe" / "index.html").write_text(f'<a href="{name}">{name}</a>')
    return folder.as_uri()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """A user with no settings and no network, whose project uv would refuse."""
    for name in [x for x in os.environ if x.startswith(("PIP_", "UV_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CONVERTKIT_CACHE", str(tmp_path / "project/cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    write(tmp_path / "project/pyproject.toml", '[tool.uv]\nrequired-version = "==0.0.1"')
    monkeypatch.chdir(tmp_path / "project")


def installed_from():
    python = Environment("probe", ("probe==1.0",), 99, "an index").python()
    return subprocess.check_output([python, "-c", "import probe"], text=True).strip()


@pytest.mark.parametrize("has_own_settings", [False, True])
def test_the_working_folder_does_not_configure_uv(tmp_path, monkeypatch, has_own_settings):
    write(tmp_path / "project/uv.toml", 'required-version = "==0.0.1"')
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    if has_own_settings:
        write(tmp_path / ".config/uv/uv.toml", f'index-url = "{index(tmp_path / "mirror")}"')
    else:
        monkeypatch.setenv("PIP_INDEX_URL", index(tmp_path / "mirror"))
    assert installed_from() == "mirror"


def test_pips_file_names_the_indexes_and_any_of_them_may_have_the_version(tmp_path):
    extras = f"\n  {index(tmp_path / 'newer', '2.0')}\n  {index(tmp_path / 'older', '0.5')}"
    text = f"[global]\nindex-url = {index(tmp_path / 'main')}\nextra-index-url ={extras}"
    write(tmp_path / ".config/pip/pip.conf", text)
    assert installed_from() == "main"


def test_pip_may_have_a_folder_of_wheels_in_place_of_an_index(tmp_path, monkeypatch):
    index(tmp_path / "wheels", "1.0")
    monkeypatch.setenv("PIP_INDEX_URL", index(tmp_path / "unused"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(convertkit.Unavailable, match="cannot install probe"):
        installed_from()
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels/probe"))
    assert installed_from() == "wheels"


def test_uvs_own_variable_overrides_pip(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", index(tmp_path / "pips"))
    monkeypatch.setenv("UV_INDEX_URL", index(tmp_path / "uvs"))
    assert installed_from() == "uvs"


def test_settings_override_each_other_as_in_pip(tmp_path, monkeypatch):
    write(tmp_path / ".pip/pip.conf", "[global]\ncert = old\nretries = 1\n[install]\ntimeout = 2")
    write(tmp_path / ".config/pip/pip.conf", "[global]\ncert = new\ntimeout = 3\nno_index = 0")
    monkeypatch.setenv("PIP_RETRIES", "4")
    want = {"cert": "new", "retries": "4", "timeout": "2", "no-index": "0"}
    assert pip_settings().items() >= want.items()
    write(tmp_path / "named.conf", "[global]\ncert = named")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "named.conf"))
    assert pip_settings()["cert"] == "named"
    write(tmp_path / "named.conf", "cert = no section")
    with pytest.raises(convertkit.BadInput, match=r"named\.conf is not a configuration"):
        pip_settings()
