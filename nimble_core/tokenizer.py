"""Plain text to tokens, and the model's chat template as a frame of tokens around it."""

import re
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

from nimble_core.errors import ModelError, first_line
from nimble_core.tree import Tokens

# Text that begins with a space is tokenised alike after any word, so this one stands for them all.
AFTER_WORD = "a"

_CONTENT, _REPLY = "\ue000content\ue000", "\ue000reply\ue000"
# Some templates print today's date, which would change the answers from one day to the next.
_TODAY = re.compile(r"""strftime_now\((['"])(.*?)\1\)""")
_TEMPLATE_DATE = date(2025, 1, 1)


@dataclass(frozen=True, slots=True)
class Markup:
    """A stretch of a chat template: plain text, tokens from the first control token to the last, and plain text."""

    lead: str
    tokens: Tokens = ()
    last: str = ""  # the last control token, on which the tokens of `trail` can depend
    trail: str = ""


class Tokenizer:
    """Wraps a model's tokenizer so that no text given to `encode` can become a control token."""

    def __init__(self, folder: Path) -> None:
        from transformers import AutoTokenizer  # takes seconds, which `import nimble_core` should not

        try:
            self._source = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._fast = self._source.backend_tokenizer
        except Exception as error:
            raise ModelError(f"Cannot load the tokenizer in {folder}: {first_line(error)}") from error
        self._fast.no_truncation()
        self._fast.no_padding()
        template = str(self._source.chat_template or "")
        self._controls: dict[int, str] = {
            index: token.content
            for index, token in self._fast.get_added_tokens_decoder().items()
            # Reasoning and tool markers are often not flagged as special. Added words and runs of spaces are text.
            if token.content.strip()
            and (token.special or re.fullmatch(r"[<\[].*[>\]]", token.content) or token.content in template)
        }
        if not self._raw(AFTER_WORD):  # transformers makes up an empty tokenizer for a folder that has none
            raise ModelError(f"{folder} has no tokenizer. Copy the model's tokenizer.json into it.")
        end: int | None = self._source.eos_token_id
        self.end: Tokens = self.encode("\n") if end is None else (end,)

    def encode(self, text: str, after: str = "") -> Tokens:
        """Return the tokens of `text` as plain text, as they are when it follows `after`."""
        before = self._raw(after)
        tokens = self._raw(after + text)
        tokens = tokens[len(before) :] if tokens[: len(before)] == before else self._raw(text)
        if self._controls.keys().isdisjoint(tokens):
            return tokens
        spelled = {token: self._spell(token, text) for token in self._controls.keys() & tokens}
        return tuple(plain for token in tokens for plain in spelled.get(token, (token,)))

    def frame(self, system: str | None, chat: bool = True) -> tuple[Markup, Markup]:
        """Return what stands before a user's message, and between it and the reply, with thinking off."""
        if not (chat and self._source.chat_template):
            marked = self._fast.encode(AFTER_WORD)
            start = tuple(marked.ids[: marked.special_tokens_mask.index(0)])
            return Markup("", start, trail=f"{system}\n\n" if system else ""), Markup("\n\n")
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": _CONTENT})
        prompt = self._render(messages, add_generation_prompt=True)
        # A template with channels names the one for final answers only in a finished turn.
        finished = self._render([*messages, {"role": "assistant", "content": _REPLY}]).partition(_REPLY)
        if finished[1] and finished[0].startswith(prompt):
            prompt = finished[0].rstrip(" ")
        if prompt.count(_CONTENT) != 1:
            raise ModelError("The model's chat template does not show a user's message as it is written.")
        before, after = prompt.split(_CONTENT)
        if thinking := re.search(r"<((?:\w+:)?think(?:ing)?)>\s*$", after):  # a template that always reasons
            after += f"\n</{thinking[1]}>\n\n"
        return self._markup(before), self._markup(after)

    def marks(self, pair: bool) -> list[Tokens]:
        """Return the special tokens that an encoder has before and after a text, or before, between and after two."""
        marked = self._fast.encode(AFTER_WORD, AFTER_WORD if pair else None)
        marks: list[Tokens] = [()] * (2 + pair)
        seen = 0
        for token, sequence in zip(marked.ids, marked.sequence_ids, strict=True):
            if sequence is None:
                marks[seen] += (token,)
            else:
                seen = sequence + 1
        return marks

    def rare_tokens(self) -> list[int]:
        """Return the ordinary tokens, last first: a vocabulary ends with its rarest."""
        return sorted(set(self._fast.get_vocab(with_added_tokens=False).values()) - self._controls.keys(), reverse=True)

    @cached_property
    def letter_runs(self) -> list[str]:
        """The vocabulary's runs of ASCII letters: capitals first, then by length and text."""
        found = (re.fullmatch(r"[Ġ▁]?([A-Za-z]+)", entry) for entry in self._fast.get_vocab(with_added_tokens=False))
        return sorted({match[1] for match in found if match}, key=lambda run: (not run.isupper(), len(run), run))

    def _raw(self, text: str) -> Tokens:
        return tuple(self._fast.encode(text, add_special_tokens=False).ids)

    def _spell(self, token: int, text: str) -> Tokens:
        """Return plain tokens for the characters of a control token that was found in `text`."""
        marker = self._controls[token]
        if token == self._source.unk_token_id and marker not in text:
            return (token,)  # a character that the vocabulary lacks
        if len(marker) == 1:
            return self.encode("\ufffd", "\n")
        return self.encode(marker[0], "\n") + self.encode(marker[1:], "\n")

    def _render(self, messages: list[dict[str, str]], add_generation_prompt: bool = False) -> str:
        try:
            template = _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), self._source.get_chat_template())
            return str(
                self._source.apply_chat_template(
                    messages,
                    chat_template=template,
                    tokenize=False,
                    add_generation_prompt=add_generation_prompt,
                    enable_thinking=False,
                )
            )
        except Exception as error:
            raise ModelError(f"The model's chat template failed: {first_line(error)}") from error

    def _markup(self, text: str) -> Markup:
        encoded = self._fast.encode(text, add_special_tokens=False)
        places = [place for place, token in enumerate(encoded.ids) if token in self._controls]
        if not places:
            return Markup(text)
        first, last = self._controls[encoded.ids[places[0]]], self._controls[encoded.ids[places[-1]]]
        tokens = tuple(encoded.ids[places[0] : places[-1] + 1])
        return Markup(text.partition(first)[0], tokens, last, text.rpartition(last)[2])
