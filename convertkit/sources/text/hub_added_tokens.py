"""The special and added tokens of a Hugging Face tokenizer, gathered as Transformers 5 does.

They are cut out of a text before the tokenizer's model reads it. Four files can list them. If
tokenizer_config.json has `added_tokens_decoder`, Transformers takes none from the other three.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import pydantic
from tokenizers import AddedToken, CompiledTokenizer, Tokenizer

from convertkit.errors import BadInput
from convertkit.sources import hub
from convertkit.sources.hub_keys import Keys

_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")  # in the order of their new ids
_EXTRA, _OLD_EXTRA = "extra_special_tokens", "additional_special_tokens"


class Token(pydantic.BaseModel):
    """A token as the files describe it. A plain string is short for a special token."""

    content: str
    id: int | None = None  # that it must get
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool | None = None  # None means: unless it is special
    special: bool = False

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_string(cls, value: object) -> object:
        return {"content": value, "special": True} if isinstance(value, str) else value

    def added(self, is_named: bool) -> AddedToken:
        """The token as the tokenizers library takes it. One with a role is always special."""
        return AddedToken(
            self.content,
            single_word=self.single_word,
            lstrip=self.lstrip,
            rstrip=self.rstrip,
            normalized=not self.special if self.normalized is None else self.normalized,
            special=self.special or is_named,
        )


_Extra = list[Token] | dict[str, Token] | None
_Id = Annotated[int, pydantic.Field(ge=0)]


@dataclass(frozen=True)
class Tokens:
    named: dict[str, Token]  # by role, as in `mask`
    extra: list[Token]  # special, with no role
    numbered: list[Token]  # those whose ids a file gives, in that order

    def content(self, role: str) -> str | None:
        return self.named[role].content if role in self.named else None

    def add_to(self, tokenizer: Tokenizer, held: Iterable[str]) -> None:
        """Adds the tokens. Only a numbered one replaces one that the tokenizer has `held`."""
        named = {token.content for token in self.named.values()}
        wanted = {token.content: token for token in self.numbered}
        known = {*held, *wanted}
        wanted |= {
            x.content: x for x in (*self.named.values(), *self.extra) if x.content not in known
        }
        tokenizer.add_tokens([x.added(x.content in named) for x in wanted.values() if x.content])

    def check_ids(self, compiled: CompiledTokenizer, where: object) -> None:
        for token in self.numbered:
            found = compiled.token_to_id(token.content)
            if token.content and token.id not in (None, found):
                raise BadInput(
                    f"{where}: '{token.content}' is listed with the id {token.id}, "
                    f"and the tokenizer gives it {found}"
                )


def _named(keys: Keys) -> dict[str, Token | None]:
    """A file's tokens by role. Besides the usual roles, any key that ends in _token names one."""
    others = [
        key.removesuffix("_token")
        for key, value in keys.values.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    ]
    roles = [role for role in (*_ROLES, *others) if keys.has(f"{role}_token")]
    named = {role: keys.get(f"{role}_token", None, Token | None) for role in roles}
    for key in ("model_specific_special_tokens", _EXTRA):
        if isinstance(more := keys.get(key, None, _Extra), dict):
            named |= more
    return named


def _listed(keys: Keys, key: str) -> list[Token] | None:
    tokens = keys.get(key, None, _Extra)
    return tokens if isinstance(tokens, list) else None


def _older_added(config: Keys, special: set[str]) -> dict[int, Token]:
    if not (path := config.path.with_name("added_tokens.json")).is_file():
        return {}
    ids = hub.read_json(path)
    if not all(type(number) is int for number in ids.values()):
        raise BadInput(f"{path} must give an id for each token")
    return {n: Token(content=x, id=n, special=x in special) for x, n in ids.items()}


def gather(
    config: Keys,
    saved: Sequence[Mapping[str, Any]],
    default_named: Mapping[str, Token],
    default_extra: Sequence[str],
) -> Tokens:
    """Collects the special and added tokens of a folder's files.

    `saved` is tokenizer.json's `added_tokens`, and the defaults are the tokenizer class's.
    """
    named = _named(config)
    extra, older = _listed(config, _EXTRA), _listed(config, _OLD_EXTRA)
    extra = older if older is not None and not extra else extra
    unlisted = [Token(content=x, special=True) for x in default_extra]
    if config.has("added_tokens_decoder"):
        listed = config.get("added_tokens_decoder", {}, dict[_Id, Token])
        numbered = {n: token.model_copy(update={"id": n}) for n, token in listed.items()}
    else:
        mapped = Keys.of(config.path.with_name("special_tokens_map.json"), config.ledger)
        for role, token in _named(mapped).items():
            # A role of the model's own keeps the plain string that tokenizer_config.json gives it.
            if role in _ROLES or not isinstance(config.values.get(f"{role}_token"), str):
                named[role] = token and token.model_copy(update={"special": True})
        if (more := _listed(mapped, _EXTRA)) is not None:
            extra = [*(extra or ()), *more]
        unlisted = [*(_listed(mapped, _OLD_EXTRA) or ()), *unlisted]
        mapped.refuse_others({}, [])
        special = {token.content for token in (*named.values(), *(extra or ())) if token}
        numbered = _older_added(config, special)
        # The ids in tokenizer.json give only an order, as they do for the tokenizers library.
        numbered |= {token["id"]: Token.model_validate({**token, "id": None}) for token in saved}
    by_role = dict.fromkeys(_ROLES) | dict(default_named) | named
    return Tokens(
        {role: token for role, token in by_role.items() if token},
        unlisted if extra is None else extra,
        [numbered[number] for number in sorted(numbered)],
    )
