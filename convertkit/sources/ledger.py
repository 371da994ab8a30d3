"""The settings that change a model's answers, and where each one's value comes from.

MXNet verifies our own reconstruction of a model, so it cannot show a wrong setting. Whatever needs
a setting therefore asks the ledger, which answers from the user or from evidence. With neither, it
notes a question and hands out a stand-in, so that loading can go on and find the other questions.
`close` then raises them all at once.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pydantic

from convertkit.config.recipe import spelt
from convertkit.errors import BadInput, Unsettled, nearest
from convertkit.runtime.format.schema import SettingOrigin, SettledSetting
from convertkit.sources.model_settings import Settings, flattened, nested


@dataclass(frozen=True)
class Ground:
    """What a setting's value rests on."""

    origin: SettingOrigin
    detail: str  # completes "from ...", as in "log_MRPC.txt"


@dataclass(frozen=True)
class Question:
    """A setting that nothing settles."""

    choices: Sequence[Any]  # the stock script's first
    meaning: str
    flag: str | None = None  # the flag that answers it, if that is not --set


@dataclass
class Ledger:
    """The settings of one model. Keys are dotted, as in ENCODER.num_heads."""

    _stated: dict[str, tuple[Any, Ground]] = field(default_factory=dict)
    _evidence: dict[str, tuple[Any, Ground]] = field(default_factory=dict)
    _settled: dict[str, tuple[Any, Ground]] = field(default_factory=dict)
    _questions: dict[str, Question] = field(default_factory=dict)
    _read: set[str] = field(default_factory=set)
    remark: str = "Answers that your old model gave, as --samples, can settle this for you."

    def state(self, values: Settings, ground: Ground) -> None:
        """Adds settings that must each be used. Those stated earlier win."""
        self._stated = {name: (x, ground) for name, x in flattened(values).items()} | self._stated

    def witness(self, name: str, value: Any, ground: Ground) -> None:
        """Adds what a file says, for when the setting is needed. Earlier evidence wins."""
        self._evidence.setdefault(name, (value, ground))

    def record(self, name: str, value: Any, ground: Ground) -> None:
        """Notes a value that is in use, for the summary and the manifest."""
        self._read.add(name)
        self._settled[name] = value, ground

    def stated(self, wanted: Callable[[str, Any], bool]) -> Settings:
        """The stated settings that `wanted` picks by name and value, nested. They count as used."""
        picked = {name: x for name, x in self._stated.items() if wanted(name, x[0])}
        for name, (value, ground) in picked.items():
            self.record(name, value, ground)
        return nested({name: value for name, (value, _) in picked.items()})

    def is_known(self, name: str) -> bool:
        """Whether the user or some evidence gives the setting."""
        return name in self._stated or name in self._evidence

    def known(self, name: str, kind: Any = Any, otherwise: Any = None) -> Any:
        """The user's value, or else that of the evidence, checked against the type `kind`."""
        self._read.add(name)
        if not self.is_known(name):
            return otherwise
        value, ground = self._stated.get(name) or self._evidence[name]
        try:
            value = pydantic.TypeAdapter(kind).validate_python(value)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise BadInput(f"{name}={spelt(value)}, from {ground.detail}: {problem}") from None
        self.record(name, value, ground)
        return value

    def decide(self, name: str, question: Question, kind: Any = None) -> Any:
        """The setting's value. If it is open, the first choice stands in for it until `close`.

        The value must be one of the choices, unless the type `kind` allows more.
        """
        if not self.is_known(name):
            self._read.add(name)
            self._questions.setdefault(name, question)
            return question.choices[0]
        value = self.known(name, kind or Any)
        if not kind and value not in question.choices:
            ground, choices = self._settled[name][1], ", ".join(map(spelt, question.choices))
            raise BadInput(f"{name}={spelt(value)}, from {ground.detail}: choose from {choices}")
        return value

    @property
    def is_open(self) -> bool:
        return bool(self._questions)

    def open_choices(self) -> dict[str, list[Any]]:
        return {name: list(question.choices) for name, question in self._questions.items()}

    def narrow(self, possible: Mapping[str, Sequence[Any]]) -> None:
        """Keeps these choices of each question, and only the questions that still have several."""
        kept = {
            name: replace(x, choices=[y for y in x.choices if y in possible[name]])
            for name, x in self._questions.items()
        }
        self._questions = {name: x for name, x in kept.items() if len(x.choices) > 1} or kept

    def entries(self) -> list[SettledSetting]:
        return [
            {"setting": name, "value": value, "origin": ground.origin, "detail": ground.detail}
            for name, (value, ground) in self._settled.items()
        ]

    def refuse_unused(self) -> None:
        """A stated setting that nothing has read is misspelt, or does not apply."""
        for name, (_, ground) in self._stated.items():
            if name not in self._read:
                hint = nearest(name, self._read)
                raise BadInput(
                    f"{ground.detail} sets '{name}', which this model has no use for.{hint}"
                )

    def close(self, command: Sequence[str]) -> None:
        """Raises the open questions. The message ends with the user's `command`, completed."""
        if self._questions:
            raise Unsettled(_asking(self._questions, self.remark, command), self.open_choices())


def _asking(questions: Mapping[str, Question], remark: str, command: Sequence[str]) -> str:
    count = "1 setting changes" if len(questions) == 1 else f"{len(questions)} settings change"
    lines = [f"{count} this model's answers, and no file says which value is yours."]
    words = [*command]
    for name, question in questions.items():
        choices = list(map(spelt, question.choices))
        lines += [f"  {name}: {' | '.join(choices)}", f"    {question.meaning}"]
        words += [question.flag, choices[0]] if question.flag else ["--set", f"{name}={choices[0]}"]
    lines += [
        f"  {remark}",
        "  This command states the first choices. Correct them to yours:",
        f"  {shlex.join(words)}",
    ]
    return "\n".join(lines)
