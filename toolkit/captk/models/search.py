"""One whole step of beam search. Exported, it is the step graph, so every runtime and the C library share it."""

import torch
from torch import Tensor, nn

from captk.models.decoders.base import Decoder, Memory
from captk.models.naming.slot import Slot
from captk.models.top_k import look_up, top_words
from captk.store.vocabulary import BOUNDARY, UNKNOWN, Vocabulary
from captk_engines.bundles.manifest import SLOT
from captk_engines.decoding.search_options import IMPOSSIBLE

_WHOLE = 0.5
_RETREAT = 3.0  # What it costs to go back on doubted words, beyond the log of their chance.
_TINY = 1e-6
_FORCED = 15.0  # A beam this far below the best holds a word that naming kept out: "a chart on a table".


class SearchStep(nn.Module):
    """Extends each live beam by a word and keeps the best. A beam's score is the sum of its log-probabilities.

    The state starts as zeros:

    - `state` (batch, beam, 2 * width + 1): the LSTM's hidden and cell values, then how many words the beam had when
      it last could have stopped.
    - `tokens` (batch, beam, max_length): the words so far, at the right-hand end, with zeros before them.
    - `scores` (batch, beam): best first.
    - `ended` (batch, beam): 1 once a beam takes no more words.

    `banned` (words,) is 1 for words not to say. `limits` holds the least and most words, and how many captions are
    wanted. Scores only fall, so a photo is done as soon as that many of its best beams have ended.

    No caption holds a word twice unless it is repeatable, a word twice running unless it is doubling, or three words
    in a row twice. None ends on a dangling word. A pair of words said again must lead on to a word that does not
    dangle, which allows "a train at a train station" but not "a train and a train in the rain".

    A beam that reaches the most words in mid-phrase, as "a man swinging a tennis" does, gives way to any other. If all
    do, the best goes back to where it last could have stopped: "a man". Its score stays that of the longer one.

    If the vocabulary ends with the slot, the memory is followed by the photo's names: see `Slot`. With `doubting`,
    the last tensor is added to each word's log-probability. Added before the softmax, it would pass a doubted word's
    chance on to the next guess. As it is, the caption ends sooner. In mid-phrase, where it cannot end, it may go back
    to where it could have, which is the likelier the more of the next words are doubted.
    """

    dangling: Tensor
    unfinished: Tensor
    closing: Tensor
    doubling: Tensor
    once_only: Tensor
    unsayable: Tensor
    only_end: Tensor
    stay: Tensor
    only_slot: Tensor
    leads: Tensor

    def __init__(
        self, decoder: Decoder, vocabulary: Vocabulary, leads: Tensor | None = None, doubting: bool = False
    ) -> None:
        """`leads` is 1 for the words that the slot may follow."""
        super().__init__()
        self.decoder, self.doubting = decoder, doubting
        self.max_length = vocabulary.max_length
        self.any_doubling = bool(vocabulary.doubling)
        self.slot = len(vocabulary.words) - 1 if vocabulary.words[-1] == SLOT else None

        def mask(*ids: int) -> Tensor:
            return torch.zeros(len(vocabulary.words)).index_fill(0, torch.tensor(ids, dtype=torch.long), 1.0)

        self.register_buffer("dangling", mask(*vocabulary.dangling))
        closing = mask(*vocabulary.closing, *filter(None, [self.slot])) if vocabulary.closing else 1 - self.dangling
        self.register_buffer("closing", closing.index_fill(0, torch.tensor(BOUNDARY), 0.0))
        self.register_buffer("unfinished", self.dangling * (1 - closing))
        self.register_buffer("doubling", mask(*vocabulary.doubling))
        self.register_buffer("once_only", 1 - mask(*vocabulary.repeatable))
        self.register_buffer("unsayable", mask(*(id for id in vocabulary.unsayable if id != self.slot)))
        self.register_buffer("only_end", mask(BOUNDARY))
        self.register_buffer("stay", (1 - mask(BOUNDARY)) * IMPOSSIBLE)  # An ended beam's one choice, at no cost.
        self.register_buffer("leads", mask() if leads is None else leads.clone())
        self.register_buffer("only_slot", (1 - mask(self.slot or BOUNDARY)) * IMPOSSIBLE)

    def forward(
        self,
        state: Tensor,
        tokens: Tensor,
        scores: Tensor,
        ended: Tensor,
        banned: Tensor,
        limits: Tensor,
        *memory: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The next `state`, `tokens`, `scores` and `ended`, then `done` (batch,)."""
        decoder, beam = self.decoder, tokens.shape[1]
        doubts = memory[-1] if self.doubting else None
        memory = memory[: len(memory) - self.doubting]
        slot = None if self.slot is None else Slot.choose(self.slot, memory, banned, limits[1])
        known = tokens  # As the decoder knows them: each word of a name is the slot.
        if slot:
            memory, known, banned = slot.memory, tokens.clamp(max=slot.id), banned[: slot.id + 1]
        gates = decoder.read(known[..., -1], decoder.word_offset(memory))
        hidden, cell, kept = state.split([decoder.shape.width] * 2 + [1], -1)
        hidden, cell = decoder.advance(gates, hidden, cell)
        logits = decoder.output(decoder.combine(hidden, memory)).float()
        if slot:  # As a matrix: with three axes, OpenVINO would copy it into a blocked layout and back.
            biased = logits.flatten(0, 1) + slot.bias.expand_as(logits).flatten(0, 1)
            log_probs = biased.log_softmax(-1).reshape(logits.shape)
        else:
            log_probs = logits.log_softmax(-1)

        rank = torch.arange(beam, dtype=torch.int32, device=tokens.device)
        length = (tokens != BOUNDARY).to(torch.int32).sum(-1, keepdim=True, dtype=torch.int32)  # (batch, beam, 1)
        room = limits[1] - length
        over, full, kept = ended[..., None] != 0, room == 0, kept.to(torch.int32)
        echoes, dangles, too_short = _echoes(tokens), _is(self.dangling, known[..., -1:]), length < limits[0]
        whole = self._whole(known[..., -1:], log_probs) & ~(too_short | echoes)
        if slot:
            whole = whole & ~slot.owed(tokens)
        kept = torch.where(whole, length, kept)
        cut = (length - kept) * (full & ~over & (kept > 0)).to(torch.int32)
        alive = scores[..., None] > IMPOSSIBLE / 2
        others = ((cut == 0) & alive).to(torch.int32).amax(1, keepdim=True) > 0
        no_end = ((cut > 0) & (others | (rank[:, None] > 0))) | (~full & (too_short | echoes | dangles))
        last_word = (room == 1) & (kept == 0)  # With nowhere to go back to, it must be a word to end on.
        if doubts is not None:
            # The best beam alone, and to no length at which one has ended, or two might end as the same caption.
            taken = (over & alive & (length == kept[:, :1])).to(torch.int32).amax(1, keepdim=True) > 0
            retreats = (rank[:, None] == 0) & dangles & (kept > 0) & ~(full | over | taken)
            doubted = (log_probs.exp() * (1 - doubts.exp())).sum(-1, keepdim=True)
            to_end = torch.where(retreats, (doubted + _TINY).log() - _RETREAT - log_probs[..., :1], 0.0)
            log_probs = log_probs + doubts + to_end * self.only_end
            cut, no_end = torch.where(retreats, length - kept, cut), no_end & ~retreats
        end = (~no_end).to(torch.int32) * UNKNOWN  # The end's id is 0.
        ruled_out = torch.cat([self._repeats(tokens, known, last_word), end], -1)

        barred = banned + self.unsayable + (echoes & ~dangles).float() * self.dangling
        barred = barred + last_word.float() * self.unfinished
        log_probs = log_probs + barred * IMPOSSIBLE + full.float() * self.stay
        if slot:
            not_yet, due = slot.rules(tokens, _is(self.leads, known[..., -1:]), room)
            ruled_out = torch.cat([ruled_out, not_yet], -1)
            log_probs = log_probs + due.float() * self.only_slot
        log_probs = log_probs.scatter(2, ruled_out.long(), IMPOSSIBLE)
        twin = (length == 0) & (rank[:, None] > 0)  # The beams all start alike, so only the first may grow.
        totals = torch.where(over, self.stay, log_probs) + (scores[..., None] + twin.float() * IMPOSSIBLE)
        scores, parent, word = top_words(totals)
        parent, word = parent[..., None], word.to(torch.int32)[..., None]

        def inherit(values: Tensor) -> Tensor:
            return values.gather(1, parent.expand(-1, -1, values.shape[2]))

        state = inherit(
            torch.where(over, state, torch.cat([part.to(state.dtype) for part in (hidden, cell, kept)], -1))
        )
        if slot:
            scores = scores + (slot.used[..., 0] & (scores < scores[:, :1] - _FORCED)).float() * IMPOSSIBLE
        stops = (word == BOUNDARY) | (scores[..., None] < IMPOSSIBLE / 2)  # Fewer words may be allowed than beams.
        added, count = slot.spell(word) if slot else (word, torch.ones_like(word))
        tokens = _moved(inherit(tokens), added, torch.where(stops, -inherit(cut), count))
        ended = stops[..., 0].to(torch.int32)
        done = torch.maximum(ended, (rank >= limits[2]).to(torch.int32)).amin(1)
        return state, tokens, scores, torch.maximum(ended, done[:, None]), done

    def _whole(self, last: Tensor, log_probs: Tensor) -> Tensor:
        """Whether a phrase is over: the end is likely, or a noun has been said and no further one is likely."""
        chances = log_probs.exp()
        further = (chances * self.closing).sum(-1, keepdim=True)
        return torch.where(_is(self.closing, last), 1 - further, chances[..., :1]) > _WHOLE

    def _repeats(self, tokens: Tensor, known: Tensor, last_word: Tensor) -> Tensor:
        """The ids that may not come again now. UNKNOWN, which is never said anyway, fills the gaps."""
        said = tokens != BOUNDARY
        shifted = torch.cat([torch.zeros_like(tokens[..., :2]), tokens], -1)
        after_same_word = said & (shifted[..., 1:-1] == tokens[..., -1:])
        after_same_pair = after_same_word & (shifted[..., :-2] == tokens[..., -2:-1])
        repeats = (said & (_is(self.once_only, known))) | after_same_pair | (after_same_word & last_word)
        again = said & (tokens == tokens[..., -1:])
        if self.any_doubling:  # Twice running, and never three times.
            again = again & ~(_is(self.doubling, known[..., -1:]) & (tokens[..., -2:-1] != tokens[..., -1:]))
        return torch.where(repeats | again, known, UNKNOWN)

    def start(self, batch: int, beam: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The `state`, `tokens`, `scores` and `ended` that a search starts from."""
        zeros = self.stay.new_zeros
        return (
            zeros(batch, beam, 2 * self.decoder.shape.width + 1),
            zeros(batch, beam, self.max_length, dtype=torch.int32),
            zeros(batch, beam),
            zeros(batch, beam, dtype=torch.int32),
        )

    @torch.no_grad()
    def search(self, memory: Memory, beam: int, wanted: int = 1, words: int = 0) -> Tensor:
        """The `tokens` of a whole search, for training, which has features but no bundle.

        `words` counts the vocabulary with the words of names, if there are any.
        """
        state = self.start(len(memory[0]), beam)
        limits = state[1].new_tensor([1, self.max_length, wanted])
        banned = self.stay.new_zeros(words or len(self.stay))
        for _ in range(self.max_length + 1):
            *state, done = self(*state, banned, limits, *memory)
            if done.all():
                break
        return state[1]


def _is(mask: Tensor, ids: Tensor) -> Tensor:
    return look_up(mask, ids) > 0


def _echoes(tokens: Tensor) -> Tensor:
    """Whether the last two words have been said before."""
    seconds = tokens[..., 1:-1]
    same = (seconds != BOUNDARY) & (seconds == tokens[..., -1:]) & (tokens[..., :-2] == tokens[..., -2:-1])
    return same.to(torch.int32).amax(-1, keepdim=True) > 0


def _moved(tokens: Tensor, added: Tensor, count: Tensor) -> Tensor:
    """`tokens` with `count` of the added ones moved in from the right or, if it is negative, that many moved out."""
    places = torch.arange(1, tokens.shape[2] + 1, dtype=torch.int32, device=tokens.device) + count
    return torch.cat([torch.zeros_like(count), tokens, added], -1).gather(2, places.clamp(min=0).long())
