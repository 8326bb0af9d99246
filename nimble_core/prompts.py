"""The schema compiler for language models: questions to tokens once, and then each text to its readouts."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, islice, zip_longest
from string import ascii_uppercase
from typing import Any

from nimble_core.codes import Fork, SameCodeError, choice_logits, find_forks, letter_codes
from nimble_core.compiled import Body, Compiled
from nimble_core.errors import ModelError, SchemaError
from nimble_core.layouts import PromptFormat, ask, choice_words, presentations, reply_around, write_script
from nimble_core.learned import LearnedField, find_learned
from nimble_core.parts import short_digest
from nimble_core.questions import Question
from nimble_core.tokenizer import AFTER_WORD, Tokenizer
from nimble_core.tree import Readout, Tokens


@dataclass(frozen=True, slots=True)
class Field:
    """A part of a field (parts.py), as it is asked. Codes and forks go by the question's own order of choices."""

    question: Question
    codes: tuple[str, ...]
    ending: Tokens  # from after the text up to the code
    forks: tuple[Fork, ...]
    others: tuple["Field", ...] = ()  # the same with its choices shown in other orders

    @property
    def views(self) -> tuple["Field", ...]:
        return (self, *self.others)

    def logits(self, rows: Iterator[list[float]]) -> list[float]:
        """Take its readouts' rows, and return each choice's logit, averaged over the orders."""
        views = [choice_logits(one.forks, list(islice(rows, len(one.forks))), len(one.codes)) for one in self.views]
        return [sum(own) / len(views) for own in zip(*views, strict=True)] if self.others else views[0]

    def facts(self) -> dict[str, Any]:
        return {
            "candidate_token_ids": list(self.forks[0].candidates) if len(self.forks) == 1 else self.code_tokens(),
            "code_to_choice": {code: c.value for code, c in zip(self.codes, self.question.choices, strict=True)},
        }

    def code_tokens(self) -> list[list[int]]:
        """Return, for each choice, the tokens that are read for it."""
        tokens: list[list[int]] = [[] for _ in self.codes]
        for fork in self.forks:
            for token, members in zip(fork.candidates, fork.members, strict=True):
                for choice in members:
                    tokens[choice].append(token)
        return tokens


class CompiledSchema(Compiled):
    """A prompt is `opening + body + ending + the path to a fork`. Only the body depends on the text.

    Parts meet just before a space, where tokens do not join, so they equal the whole prompt tokenised at once.
    """

    def __init__(
        self, tokenizer: Tokenizer, form: PromptFormat, questions: Sequence[Question], limit: int, spare: int = 0
    ) -> None:
        """A prompt is worded for `limit` tokens, and may then go over that by `spare`."""
        super().__init__(tokenizer, questions, limit + spare)
        self._form = form
        chat = form.codes != "learned"
        self._after = tokenizer.frame(form.wording.system, chat)[1]
        parts = list(chain(*self.parts.values()))
        learned: list[Tokens] = []
        if form.codes == "learned":
            trained = [find_learned(form.learned, question) for question in questions]
            learned = [*chain(*map(LearnedField.tokens_for, trained, self.parts.values()))]
            names = {question.name: field.question.name for question, field in zip(questions, trained, strict=True)}
            views = [[replace(part, part_of=names[part.field])] for part in parts]
        else:
            views = [presentations(form, part) for part in parts]
        shown = list(chain(*views))
        if form.codes == "letters":
            letters = self._letters(shown)
            codes = [letters[: len(question.choices)] for question in shown]
        else:
            codes = [choice_words(form.wording, question) for question in shown]
        self._refuse_huge(form.policy, "The policy")
        unlisted = self._too_long_to_list([own[0] for own in views], limit) if form.codes == "words" else set()
        script = write_script(form, shown, codes, unlisted)
        self._refuse_huge(script.opening + script.bridge, "The schema")
        for question, ending in zip(shown, script.endings, strict=True):
            self._refuse_huge(ending, f"Field {question.field!r}")
        before = tokenizer.frame(script.system, chat)[0]
        if before.tokens:
            head, text = tokenizer.encode(before.lead) + before.tokens, before.trail
        else:
            head, text = (), before.lead + before.trail
        opening, self._lead, self._anchor = self._settle(text + script.opening, before.last)
        self.opening = head + opening
        self._escape = script.escape
        self._bridge, carried = _cut_at_last_space(script.bridge)
        self.fields: list[Field] = []
        written = zip(shown, codes, script.endings, strict=True)
        for part, own, rows in zip_longest(parts, views, learned):
            asked = []
            for view, in_view, ending in list(islice(written, len(own)))[: 1 if part.name in unlisted else None]:
                code_of = dict(zip((choice.key for choice in view.choices), in_view, strict=True))
                asked.append(self._field(part, [code_of[c.key] for c in part.choices], carried + ending, rows))
            self.fields.append(replace(asked[0], others=tuple(asked[1:])))

    @cached_property
    def digests(self) -> list[str]:
        shared = hashlib.sha256(ascii((self.opening, self._lead, self._bridge)).encode()).hexdigest()
        digests = []
        for field in self.fields:
            codes = sorted(zip((choice.key for choice in field.question.choices), field.code_tokens(), strict=True))
            paths, others = [fork.path for fork in field.forks], (other.ending for other in field.others)
            own = (shared, field.question.kind, field.ending, paths, codes, *others)
            digests.append(short_digest(own))
        return digests

    def cost(self, body: Body) -> int:
        return len(body.tokens) + self._question_tokens

    @cached_property
    def _question_tokens(self) -> int:
        views = [view for field in self.fields for view in field.views]
        return sum(map(len, {view.ending for view in views})) + sum(len(view.forks) for view in views)

    def readouts(self, body: Body, *, reuse_text: bool = True) -> list[list[Readout]]:
        return [
            [
                Readout((self.opening, body.tokens, view.ending, fork.path), fork.candidates, 2 if reuse_text else 1)
                for view in field.views
                for fork in view.forks
            ]
            for field in self.fields
        ]

    def _too_long_to_list(self, questions: Sequence[Question], limit: int) -> set[str]:
        """Name the questions whose choices would crowd the text out. That depends on the schema alone."""
        form = self._form
        room = limit * (1 - form.text_share) - len(self._tokenizer.encode(form.policy))
        asked = {one.name: ask(form, one, choice_words(form.wording, one)) for one in questions if one.kind == "enum"}
        if sum(len(words.encode()) for words in asked.values()) <= room:  # no token is shorter than a byte
            return set()
        sizes = {name: len(self._tokenizer.encode(self._beginning(words))) for name, words in asked.items()}
        if form.layout == "text-first":
            return {name for name, size in sizes.items() if size > room}
        names = sorted(sizes, key=sizes.__getitem__)
        return {
            name for name, total in zip(names, accumulate(map(sizes.__getitem__, names)), strict=True) if total > room
        }

    def _encode_body(self, text: str) -> Tokens:
        return self._tokenizer.encode(self._lead + self._escape(text) + self._bridge, self._anchor)

    def _field(self, question: Question, codes: Sequence[str], ending: str, learned: Tokens | None) -> Field:
        if learned:
            tokens = self._tokenizer.encode(ending, AFTER_WORD)
            encoded: list[Tokens] = [(row,) for row in learned]
        else:
            reply, reply_end = reply_around(self._form, question)
            tokens, lead, anchor = self._up_to_code(ending, reply)
            self._check_room(question, len(tokens))
            # The end token lets a choice compete with a longer one that it begins.
            encoded = [self._tokenizer.encode(lead + code + reply_end, anchor) + self._tokenizer.end for code in codes]
        try:
            forks = find_forks(encoded)
        except SameCodeError as error:
            first, second = (question.choices[index].label for index in error.args)
            raise SchemaError(
                f"Field {question.field!r}: this model's tokenizer cannot tell {first!r} from {second!r}. Rename one."
            ) from None
        self._check_room(question, len(tokens) + max((len(fork.path) for fork in forks), default=0))
        return Field(question, tuple(codes), tokens, forks)

    def _up_to_code(self, ending: str, reply: str) -> tuple[Tokens, str, str]:
        """Tokenise from a field's ending to its code, as `_settle` does."""
        after = self._after
        if not after.tokens:
            return self._settle(ending + after.lead + reply, AFTER_WORD)
        tokens, rest, anchor = self._settle(after.trail + reply, after.last)
        return self._tokenizer.encode(ending + after.lead, AFTER_WORD) + after.tokens + tokens, rest, anchor

    def _settle(self, text: str, after: str) -> tuple[Tokens, str, str]:
        """Return the tokens of `text` that no later text can change, the rest of it, and what that rest follows."""
        settled, rest = _cut_at_last_space(text)
        return (self._tokenizer.encode(settled, after), rest, AFTER_WORD) if settled else ((), rest, after)

    def _letters(self, questions: Sequence[Question]) -> list[str]:
        """Return codes for the widest field, each checked in the place where the model would write it."""
        form, widest = self._form, max(questions, key=lambda question: len(question.choices))
        count = len(widest.choices)
        if form.max_choices is not None and count > form.max_choices:
            raise SchemaError(
                f"Field {widest.field!r}: it has {count} choices; this checkpoint's limit is {form.max_choices}. "
                "Split the field."
            )
        _, lead, anchor = self._up_to_code(" a", reply_around(form, widest)[0])
        prompt = self._tokenizer.encode(lead.rstrip(" "), anchor)

        def token_of(code: str) -> int | None:
            tokens = self._tokenizer.encode(lead + code, anchor)
            return tokens[-1] if tokens and tokens[:-1] == prompt else None

        runs = form.letters or chain(ascii_uppercase, self._tokenizer.letter_runs if count > 26 else ())
        codes = list(islice(letter_codes(runs, token_of), count))
        if form.layout == "nimble":
            tokens = tuple(map(token_of, codes))
            if None in tokens or (form.letter_tokens and tokens != form.letter_tokens[:count]):
                raise ModelError("The tokenizer does not give the answer codes that this checkpoint was trained on.")
        return codes


def _cut_at_last_space(text: str) -> tuple[str, str]:
    """Split before the last space that directly follows a word. With no such space, all of it is the second part."""
    found = re.match(r".*\S(?= )", text, re.DOTALL)
    cut = found.end() if found else 0
    return text[:cut], text[cut:]
