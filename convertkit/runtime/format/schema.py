"""Every section and key of a bundle's `manifest.json`.

A manifest is a plain dict, as JSON gives it. A key is `NotRequired` if only some models have it, or
if a bundle of format 1 lacks it; its comment says which. `migrations.py` supplies those that
the runtime reads.
"""

# With `from __future__ import annotations`, TypedDict would not see `NotRequired` at run time.
from typing import Literal, NotRequired, TypedDict

Precision = Literal["fp32", "fp16", "bf16", "int8", "int8x16"]
Head = Literal[
    "features",
    "lm",
    "classify",
    "tag",
    "qa",
    "embed",
    "generate",
    "discriminate",
    "score",
    "intent-slots",
]
# What an input holds: token ids, token types, valid lengths, a mask, positions of masked tokens,
# or the labels of a CTC loss.
Role = Literal["ids", "types", "length", "mask", "positions", "labels"]
# Where a case of the verification came from: random inputs, the project's sentences, a factory's
# example, `--samples`, or `--samples` with the user's own outputs in place of MXNet's.
Origin = Literal["made-up", "sentences", "example", "samples", "recorded"]
# What settled a setting: the weights, the user, a file that came with the weights, recorded
# answers, or there being only one value that GluonNLP's scripts and zoo can give.
SettingOrigin = Literal["weights", "user", "file", "answers", "only value"]
# The kinds of x86-64 CPU that one bundle can hold code for, in rising order of preference.
LevelName = Literal["avx2", "avx-vnni", "avx512", "avx512-vnni", "avx512-bf16"]
# What an output's scores are, if the model itself ends in a softmax or a sigmoid.
Holds = Literal["probabilities", "log-probabilities"]
Size = int | str  # a fixed size, a name from `dims`, or for an output a formula of such names


class SettledSetting(TypedDict):
    """A setting that changes the model's answers, and where its value came from."""

    setting: str
    value: object
    origin: SettingOrigin
    detail: str  # which flag, file or zoo model, in words


class SourceInfo(TypedDict):
    """What was converted. An export, a factory or a `gluonnlp:` model has no catalog card."""

    name: str
    family: NotRequired[str]  # the name of the catalog card, if any. Not in format 1.
    architecture: NotRequired[str]  # the card's, which several families may share
    head: NotRequired[Head]  # without a card, only if --head named it
    layout: NotRequired[Literal["NT", "TN"]]  # with a card: batch first, or time first
    weights: NotRequired[str | None]  # a file's name, a Hugging Face id, or "random"
    # For a checkpoint, the settings that its weights' shapes gave. Empty for a Hugging Face SOURCE.
    # Not in format 1.
    found: NotRequired[dict[str, object]]
    quantized: NotRequired[bool]  # only if MXNet itself runs the graph's products in int8
    labels: list[str]  # the names of the classes or tags; empty if they are unknown
    revision: NotRequired[str]  # the commit of a Hugging Face model
    settings: NotRequired[list[SettledSetting]]  # Not in release 0.1.
    assumed: NotRequired[list[dict[str, object]]]  # what release 0.1 guessed; empty since


class Requirements(TypedDict):
    """The instructions that the compiled code uses."""

    cpu_features: list[str]  # as Linux names them
    gpus: NotRequired[list[int]]  # CUDA: the compute capabilities with machine code, as in 90
    ptx: NotRequired[int]  # CUDA: that of the PTX, which a later GPU compiles when it loads it


class Platform(Requirements):
    """All that decides whether a machine can run the code."""

    device: Literal["cpu", "cuda"]
    architecture: Literal["x86_64", "aarch64"]  # of the host's CPU


class Target(Platform):
    """What the bundle was compiled for."""

    name: str  # of the target's profile


class TextSettings(TypedDict, total=False):
    """What reading texts and answers needs beyond the tokenizer files."""

    special: dict[str, int]  # the ids of special tokens by purpose, such as pad, unk and mask
    target_special: dict[str, int]  # the same for a translation's target vocabulary
    needs_target: bool  # a translation model that was converted without its target vocabulary
    missing: str  # why there is no tokenizer, and what to do about it
    literal_specials: bool  # "[SEP]" in a text is ordinary text, and not the special token
    lower: bool  # the source asked for lower case, and no tokenizer took that over. Never read.
    longest: int  # the most tokens of a text, where that is less than the inputs allow
    pad_to: int  # every text is padded or cut to this many tokens
    max_len: int  # where training cut its texts, special tokens included. Longer ones are cut too.
    # A pair that is cut gives an odd token to its first text, as GluonNLP's scripts do. Otherwise
    # the longer text gets it, as in Transformers.
    odd_token_first: bool
    # The token that an encoder-decoder's target starts with, when one text feeds both sides.
    # Not in format 1.
    decoder_start: int
    problem: Literal["multi_label_classification", "regression"]  # classify: in place of softmax
    clean_up_spaces: bool  # decoding drops the space before punctuation, and endings such as 's
    null_tag: str | None  # tag: a label that only pads, and is never the answer
    whole_words: bool  # tag: only white space separates words, and punctuation does not
    # The rest is for qa, and is named after the flags of GluonNLP's SQuAD scripts.
    max_seq_length: int  # a window's tokens, with the question and the special tokens
    # How far apart windows start. An answer then starts only in the window where its first token
    # has the most context.
    doc_stride: int
    # That rule looks at the token after the answer's first, as in finetune_squad.py of 0.9 and
    # 0.10. So a window's last token starts no answer.
    context_of_next: bool
    max_query_length: int  # a question is cut to this many tokens
    max_answer_length: int  # in tokens
    n_best_size: int  # an answer's start and end are each among this many best of their window
    # With this key, the answer is empty where the score of "no answer" is above it. That score is
    # the head's own if it has one, and otherwise the first token's lead over the best span.
    null_score_diff_threshold: float


class ArraySpec(TypedDict):
    """What inputs and outputs have in common."""

    name: str
    shape: list[Size]
    dtype: str  # as NumPy names it


class Input(ArraySpec):
    """An argument of the model. It has both `role` and `bound`, or neither."""

    role: NotRequired[Role]
    # Ids and types are below this number. Lengths and positions count along this size. 0 is
    # unknown.
    bound: NotRequired[Size]


class Padding(TypedDict):
    """Which positions of an output are padding."""

    lengths: str  # the name of the input that holds the valid lengths
    batch_axis: int  # 0 or 1; the other of the two is the positions


class Output(ArraySpec):
    """A result of the model."""

    padding: NotRequired[Padding]  # only if padded positions are skipped, and differ from MXNet's
    # Only if the library has the function `manifest.SKIPPING`: the positions that it leaves as 0.
    skippable: NotRequired[Padding]
    holds: NotRequired[Holds]  # only for a source with no card. Not in release 0.1.


class Paddable(TypedDict):
    """A named size that may be padded without changing any output at a valid position."""

    largest: int  # the most that it may be padded to
    # The input of valid lengths, each of which must be from 1 to the size. Without this key, every
    # position before the padding is valid.
    lengths: NotRequired[str]


class Generation(TypedDict):
    """How to drive the compiled decoder of the generate head."""

    decoder_only: bool  # otherwise the library has an `encode` function too
    # A transformer's cache: a pool of keys and one of values for each layer.
    layers: NotRequired[int]
    heads: NotRequired[int]
    head_size: NotRequired[int]
    cache_dtype: NotRequired[Literal["float32", "float16"]]  # Older bundles keep float32.
    # Whether the pools are in pages, and a step reads the encoder's results through a list of
    # texts. It is not stored: it holds exactly for the bundles that store `cache_dtype`.
    paged_cache: NotRequired[bool]
    # On a GPU: a step's table may be padded on the left. An encoder-decoder's step takes the amount
    # after the source's lengths, and a decoder-only model's as part of its prompts' padding.
    padded_past: NotRequired[bool]
    # Whether a step gives features, which the functions `logits` and `argmax` take.
    screened: NotRequired[bool]
    states: NotRequired[list[int]]  # a recurrent decoder: each state's width. Not in format 1.
    # An encoder-decoder: where the source, its lengths, the target and its lengths are among the
    # inputs. Not in format 1, where they are in that order.
    argument_order: NotRequired[list[int]]
    # Whose search and options to use. Not in format 1, which has only Transformers'.
    search: NotRequired[Literal["transformers", "gluonnlp", "sockeye"]]
    vocabulary: int  # the number of logits of a step
    positions: int  # the most tokens that the decoder can be fed
    longest_prompt: int  # in tokens
    defaults: dict[str, object]  # options of `generate`, including any that it refuses


class KernelInfo(TypedDict):
    """One compiled kernel, for the profiler."""

    kind: str  # such as dense or attention
    uses: int  # how many places in the program launch it
    node: str  # the name of the graph's node that it computes; may be empty
    result: str  # its dtype and shape, as text
    tuned: bool  # whether a tuning record chose its schedule


class Level(TypedDict):
    """The code for one kind of CPU, in a bundle that has several."""

    name: LevelName
    cpu_features: list[str]  # as Linux names them
    library: str  # its file
    weights: list[int]  # the arrays that its functions take, by their places in the weights' file
    kernels: dict[str, KernelInfo]


class Weights(TypedDict):
    """What loading checks of the weights' file."""

    bytes: int  # the file's size
    header: str  # the SHA-256 of its header, which is all that earlier releases check
    # Of the whole file, and quicker than its SHA-256. An older bundle is held to `checksums`.
    crc32: NotRequired[int]


class Errors(TypedDict, total=False):
    """How far an output is from the reference. Release 0.1 wrote only some of these."""

    max_error: float  # the largest absolute error
    cosine: float  # over all of this output's values, in every case
    row_error: float  # the relative error of the worst row
    tolerances: list[float]  # the least and the greatest that a row had
    rows: int  # how many rows were compared
    outliers: int  # those beyond their tolerance
    outliers_allowed: int
    noisy_rows: int  # release 0.1's count of outliers


class Comparison(Errors):
    """The verdict on an output. It has no `Errors` if its shape, dtype or NaNs are wrong."""

    ok: bool
    problem: NotRequired[str]  # what is wrong, where the errors do not show it
    # The rest is only for precisions below fp32, and not in format 1.
    answers: NotRequired[int]  # on the user's samples: the rows that are not padding
    answers_unchanged: NotRequired[int]  # those whose top answer is the reference's


class CheckedOutput(Comparison):
    """One output in one case of the verification."""

    case: int  # the case's number
    origin: NotRequired[Origin]  # Not in format 1, where all cases are made up.
    level: NotRequired[LevelName]  # only in a bundle with `levels`
    output: str  # an output's name, or that of a check of the decoder
    shape: list[int]


class RecordedAnswers(TypedDict):
    """How the bundle's answers compare with those that the user recorded for texts."""

    rows: int
    unchanged: int


class _Coverage(TypedDict):
    recorded_answers: NotRequired[RecordedAnswers]  # Not in release 0.1.
    # Sizes that the bundle takes and that were not tried, as in "seq over 261". Not in format 1.
    unreached: NotRequired[list[str]]
    # In a lower precision: what the check of the same model in fp32 showed. Not in release 0.1.
    fp32_twin: NotRequired[str]


class Compared(_Coverage):
    """A verification that ran. A failed one is reported, but never stored in a bundle."""

    status: Literal["passed", "failed"]
    bound: str  # what the outputs met, in words
    outputs: list[CheckedOutput]
    # Only in a bundle with `levels`. One that was not run is checked when it is loaded.
    levels: NotRequired[dict[LevelName, Literal["passed", "failed", "not_run"]]]
    # By output, `answers_unchanged` over `answers`, at the worst level. Not in format 1.
    top_answer_unchanged: NotRequired[dict[str, float]]
    reason: NotRequired[str]  # a caveat, such as that MXNet gave no reference


class NotCompared(_Coverage):
    """A verification that did not run."""

    # The target cannot run on the converting machine; there is no reference; or --no-verify.
    status: Literal["not_run", "unverified", "skipped"]
    reason: str


Verification = Compared | NotCompared


class Description(TypedDict):
    """The part of the manifest that is known before the model is compiled."""

    format: int  # the version of the bundle format
    convertkit: str  # the release that wrote it
    tvm: str  # the release of TVM that compiled it
    source: SourceInfo
    target: Target
    text: NotRequired[TextSettings]  # Not in format 1.
    precision: Precision
    skip_padding: bool  # whether --skip-padding was given
    inputs: list[Input]  # in the order of a call's arguments
    outputs: list[Output]
    dims: dict[str, list[int]]  # the least and the greatest value of each named size
    paddable: NotRequired[dict[str, Paddable]]  # CUDA: the sizes that `predict` pads to buckets
    packs_tokens: NotRequired[bool]  # CPU: a batch costs by its real tokens, and not by its width
    generation: NotRequired[Generation]  # only with the generate head


class Manifest(Description):
    """The whole of `manifest.json`."""

    # How to call the code without this runtime. It changes only when such a caller must, whatever
    # `format` does, and is 1 if absent. In convention 1, `model.so` is a Relax executable. Its
    # `main` takes the `inputs` in order and then one array of the flat tensors of
    # `weights.safetensors`, in the order of that file's header, and gives an array of the
    # `outputs`. Each of `levels` names a library and weights to use in their place.
    calling_convention: NotRequired[int]
    kernels: dict[str, KernelInfo]  # by the name of the kernel's function
    # Only if the target has levels; lowest first. `target`, `kernels`, `model.so` and the first
    # arrays of the weights are the lowest's, so a reader that ignores this key runs that level.
    levels: NotRequired[list[Level]]
    replayable: bool  # whether a call, or a decoding step, can be captured as a CUDA graph
    weights: Weights
    verification: Verification
    checksums: dict[str, str]  # the SHA-256 of every other file, by its path in the bundle
    digest: str  # the SHA-256 of this manifest, without `verification` and `digest`
