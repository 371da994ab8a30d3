import shlex

from convertkit.cli.summary import summarize
from convertkit.conversion import Conversion
from tests.runtime.test_predict import TOKENS, export


def test_the_suggested_command_fills_the_tokenizers_own_mask(cli, capfd, tmp_path):
    model, _ = export(tmp_path, "lm", len(TOKENS))
    summarize(Conversion(model.folder, model.manifest, 0))
    command = shlex.split(capfd.readouterr().out.partition("Next: convertkit")[2])
    assert command[-1] == "Paris is the [MASK] of France."
    code, report, _ = cli(*command, "--json")
    assert (code, report["predictions"][0]["choices"][0]["for"]) == (0, "mask")
