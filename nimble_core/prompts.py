"""The schema compiler: questions to tokens once, and then each text to its readouts."""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, islice, zip_longest
from string import ascii_uppercase

from nimble_core.codes import Fork, SameCodeError, choice_logits, find_forks, letter_codes
from nimble_core.errors import InputError, ModelError, SchemaError
from nimble_core.layouts import PromptFormat, ask, choice_words, presentations, reply_around, write_script
from nimble_core.learned import LearnedField, find_learned
from nimble_core.parts import parts_of, whole_digests
from nimble_core.questions import Question
from nimble_core.tokenizer import AFTER_WORD, Tokenizer
from nimble_core.tree import Readout, Tokens

# A text this long for its limit is first measured on its beginning alone, so that a refusal is quick.
_CHARACTERS_A_TOKEN = 16
_ALWAYS_MEASURED = 200_000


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

    def code_tokens(self) -> list[list[int]]:
        """Return, for each choice, the tokens that are read for it."""
        tokens: list[list[int]] = [[] for _ in self.codes]
        for fork in self.forks:
            for token, members in zip(fork.candidates, fork.members, strict=True):
                for choice in members:
                    tokens[choice].append(token)
        return tokens


@dataclass(frozen=True, slots=True)
class Body:
    """The tokens that hold one text. `uncut` is the length that its longest prompt had, if the text was cut."""

    tokens: Tokens
    uncut: int | None = None
    characters: int | None = None  # those that were kept, if it was cut


class CompiledSchema:
    """A prompt is `opening + body + ending + the path to a fork`. Only the body depends on the text.

    Parts meet just before a space, where tokens do not join, so they equal the whole prompt tokenised at once.
    """

    def __init__(
        self, tokenizer: Tokenizer, form: PromptFormat, questions: Sequence[Question], limit: int, spare: int = 0
    ) -> None:
        """A prompt is worded for `limit` tokens, and may then go over that by `spare`."""
        self._tokenizer, self._form, self.limit = tokenizer, form, limit + spare
        chat = form.codes != "learned"
        self._after = tokenizer.frame(form.wording.system, chat)[1]
        self.questions, self.parts = questions, parts_of(questions)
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
        self.fields: list[Field] = []  # one for each part
        self._around = 0  # the tokens of the longest prompt, less the body
        written = zip(shown, codes, script.endings, strict=True)
        for part, own, rows in zip_longest(parts, views, learned):
            asked = []
            for view, in_view, ending in list(islice(written, len(own)))[: 1 if part.name in unlisted else None]:
                code_of = dict(zip((choice.key for choice in view.choices), in_view, strict=True))
                asked.append(self._field(part, [code_of[c.key] for c in part.choices], carried + ending, rows))
            self.fields.append(replace(asked[0], others=tuple(asked[1:])))

    def body(self, text: str, truncate: bool = False) -> Body:
        """Tokenise a text. One that would take a prompt over the limit is refused, or on request loses its end."""
        room = self.limit - self._around
        sample = self._beginning(text)
        tokens = self._encode_body(sample)
        if len(sample) < len(text) and (truncate or len(tokens) <= room):
            sample, tokens = text, self._encode_body(text)
        if len(tokens) <= room:
            return Body(tokens)
        length = self._around + len(tokens)
        if not truncate:
            raise InputError(
                f"The prompt has {'over ' * (len(sample) < len(text))}{length} tokens; the limit is {self.limit}. "
                "Shorten the text, or ask for it to be cut (truncate=True, --truncate)."
            )

        def size(characters: int) -> int:
            return len(self._encode_body(text[:characters]))

        upper = room + 1
        while size(upper) <= room:
            upper *= 2
        kept = bisect_right(range(1, upper), room, key=size)
        if not text[:kept].strip():
            raise InputError(f"The questions leave no room for a text within the limit of {self.limit} tokens.")
        return Body(self._encode_body(text[:kept]), uncut=length, characters=kept)

    @cached_property
    def digests(self) -> list[str]:
        """For each part, a digest of all that the model is shown but the text. Stored calibrations go by it."""
        shared = hashlib.sha256(ascii((self.opening, self._lead, self._bridge)).encode()).hexdigest()
        digests = []
        for field in self.fields:
            codes = sorted(zip((choice.key for choice in field.question.choices), field.code_tokens(), strict=True))
            paths, others = [fork.path for fork in field.forks], (other.ending for other in field.others)
            own = (shared, field.question.kind, field.ending, paths, codes, *others)
            digests.append(hashlib.sha256(ascii(own).encode()).hexdigest()[:16])
        return digests

    @cached_property
    def field_digests(self) -> dict[str, str]:
        """The same for each field, over all the parts that have a say in its answer."""
        digests = iter(self.digests)
        return whole_digests(
            self.questions, {name: list(islice(digests, len(own))) for name, own in self.parts.items()}
        )

    @cached_property
    def question_tokens(self) -> int:
        """About how many tokens a text takes besides its own."""
        views = [view for field in self.fields for view in field.views]
        return sum(map(len, {view.ending for view in views})) + sum(len(view.forks) for view in views)

    def longest_prompt(self, body: Body) -> int:
        return self._around + len(body.tokens)

    def readouts(self, body: Body, *, reuse_text: bool = True) -> list[list[Readout]]:
        """Return each part's readouts. `reuse_text` says that a later call may ask about the same text."""
        return [
            [
                Readout((self.opening, body.tokens, view.ending, fork.path), fork.candidates, 2 if reuse_text else 1)
                for view in field.views
                for fork in view.forks
            ]
            for field in self.fields
        ]

    def _beginning(self, text: str) -> str:
        return text[: max(_ALWAYS_MEASURED, self.limit * _CHARACTERS_A_TOKEN)]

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

    def _refuse_huge(self, words: str, owner: str) -> None:
        sample = self._beginning(words)
        if len(sample) < len(words) and (length := len(self._tokenizer.encode(sample))) > self.limit:
            raise SchemaError(
                f"{owner}: its prompt has over {length} tokens before any text; the limit is {self.limit}. "
                "Use fewer choices or shorter descriptions."
            )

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

    def _check_room(self, question: Question, tail: int) -> None:
        self._around = max(self._around, len(self.opening) + tail)
        if self._around >= self.limit:
            raise SchemaError(
                f"Field {question.field!r}: its prompt has {self._around} tokens before any text; the limit is "
                f"{self.limit}. Use fewer choices or shorter descriptions, or raise max_input_tokens."
            )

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
