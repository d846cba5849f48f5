"""One whole step of beam search. Exported, it is the step graph, so every runtime and the C library share it."""

import torch
from torch import Tensor, nn

from captk.models.decoders.base import Decoder, Memory
from captk.models.naming.slot import Slot
from captk.models.top import look_up, top_words
from captk.store.vocabulary import BOUNDARY, UNKNOWN, Vocabulary
from captk_engines.manifest import SLOT
from captk_engines.search_options import IMPOSSIBLE


class SearchStep(nn.Module):
    """Extends each live beam by a word and keeps the best. A beam's score is the sum of its log-probabilities.

    The state starts as zeros:

    - `state` (batch, beam, 2 * width): the LSTM's hidden and cell values.
    - `tokens` (batch, beam, max_length): the words so far, at the right-hand end, with zeros before them.
    - `scores` (batch, beam): best first.
    - `ended` (batch, beam): 1 once a beam takes no more words.

    `banned` (words,) is 1 for words not to say. `limits` holds the least and most words, and how many captions are
    wanted. Scores only fall, so a photo is done as soon as that many of its best beams have ended.

    No caption holds a word twice unless it is repeatable, a word twice running unless it is doubling, or three words
    in a row twice. None ends on a dangling word. A pair of words said again must lead on to a word that does not
    dangle, which allows "a train at a train station" but not "a train and a train in the rain". A caption of the most
    words still pays for its end, in one further step, so that a whole one beats one cut short.

    If the vocabulary ends with the slot, the memory is followed by the photo's names: see `Slot`.
    """

    dangling: Tensor
    doubling: Tensor
    once_only: Tensor
    unsayable: Tensor
    stay: Tensor
    only_slot: Tensor
    leads: Tensor

    def __init__(self, decoder: Decoder, vocabulary: Vocabulary, leads: Tensor | None = None) -> None:
        """`leads` is 1 for the words that the slot may follow."""
        super().__init__()
        self.decoder = decoder
        self.max_length = vocabulary.max_length
        self.any_doubling = bool(vocabulary.doubling)
        self.slot = len(vocabulary.words) - 1 if vocabulary.words[-1] == SLOT else None

        def mask(*ids: int) -> Tensor:
            return torch.zeros(len(vocabulary.words)).index_fill(0, torch.tensor(ids, dtype=torch.long), 1.0)

        self.register_buffer("dangling", mask(*vocabulary.dangling))
        self.register_buffer("doubling", mask(*vocabulary.doubling))
        self.register_buffer("once_only", 1 - mask(*vocabulary.repeatable))
        self.register_buffer("unsayable", mask(*(id for id in vocabulary.unsayable if id != self.slot)))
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
        slot = None if self.slot is None else Slot.choose(self.slot, memory, banned, limits[1])
        known = tokens  # As the decoder knows them: each word of a name is the slot.
        if slot:
            memory, known, banned = slot.memory, tokens.clamp(max=slot.id), banned[: slot.id + 1]
        gates = decoder.read(known[..., -1], decoder.word_offset(memory))
        hidden, cell = decoder.advance(gates, *state.split([decoder.shape.width] * 2, -1))
        logits = decoder.output(decoder.combine(hidden, memory)).float()
        if slot:  # As a matrix: with three axes, OpenVINO would copy it into a blocked layout and back.
            biased = logits.flatten(0, 1) + slot.bias.expand_as(logits).flatten(0, 1)
            log_probs = biased.log_softmax(-1).reshape(logits.shape)
        else:
            log_probs = logits.log_softmax(-1)

        rank = torch.arange(beam, dtype=torch.int32, device=tokens.device)
        length = (tokens != BOUNDARY).to(torch.int32).sum(-1, keepdim=True, dtype=torch.int32)  # (batch, beam, 1)
        room = limits[1] - length
        ruled_out, no_dangling = self._rules(tokens, known, length < limits[0], room == 1)
        log_probs = log_probs + (banned + self.unsayable + no_dangling.float() * self.dangling) * IMPOSSIBLE
        log_probs = log_probs + (room == 0).float() * self.stay
        if slot:
            barred, due = slot.rules(tokens, _is(self.leads, known[..., -1:]), room)
            ruled_out = torch.cat([ruled_out, barred], -1)
            log_probs = log_probs + due.float() * self.only_slot
        log_probs = log_probs.scatter(2, ruled_out.long(), IMPOSSIBLE)
        over = ended[..., None] != 0
        twin = (length == 0) & (rank[:, None] > 0)  # The beams all start alike, so only the first may grow.
        totals = torch.where(over, self.stay, log_probs) + (scores[..., None] + twin.float() * IMPOSSIBLE)
        scores, parent, word = top_words(totals)
        parent, word = parent[..., None], word.to(torch.int32)[..., None]

        def inherit(values: Tensor) -> Tensor:
            return values.gather(1, parent.expand(-1, -1, values.shape[2]))

        state = inherit(torch.where(over, state, torch.cat([hidden, cell], -1).to(state.dtype)))
        tokens = inherit(tokens)
        impossible = scores[..., None] < IMPOSSIBLE / 2  # Fewer words were allowed than there are beams.
        stops = (word == BOUNDARY) | impossible
        if slot:
            tokens = slot.append(tokens, word, stops)
        else:
            tokens = torch.where(stops, tokens, torch.cat([tokens[..., 1:], word], -1))
        ended = stops[..., 0].to(torch.int32)
        done = torch.maximum(ended, (rank >= limits[2]).to(torch.int32)).amin(1)
        return state, tokens, scores, torch.maximum(ended, done[:, None]), done

    def _rules(self, tokens: Tensor, known: Tensor, too_short: Tensor, last_word: Tensor) -> tuple[Tensor, Tensor]:
        """The ids that may not come next, and whether dangling words may not either.

        The ids are (batch, beam, max_length + 1). UNKNOWN, which is never said anyway, fills the gaps.
        """
        said = tokens != BOUNDARY
        shifted = torch.cat([torch.zeros_like(tokens[..., :2]), tokens], -1)
        after_same_word = said & (shifted[..., 1:-1] == tokens[..., -1:])
        after_same_pair = after_same_word & (shifted[..., :-2] == tokens[..., -2:-1])
        repeats = (said & (_is(self.once_only, known))) | after_same_pair | (after_same_word & last_word)
        again = said & (tokens == tokens[..., -1:])
        if self.any_doubling:  # Twice running, and never three times.
            again = again & ~(_is(self.doubling, known[..., -1:]) & (tokens[..., -2:-1] != tokens[..., -1:]))
        repeats = repeats | again

        same_pair = said[..., 1:-1] & (tokens[..., 1:-1] == tokens[..., -1:]) & (tokens[..., :-2] == tokens[..., -2:-1])
        echoes = same_pair.to(torch.int32).amax(-1, keepdim=True) > 0
        dangles = _is(self.dangling, known[..., -1:])
        filler = torch.full_like(tokens[..., :1], UNKNOWN)
        end = torch.where(too_short | echoes | dangles, torch.full_like(filler, BOUNDARY), filler)
        return torch.cat([torch.where(repeats, known, filler), end], -1), last_word | (echoes & ~dangles)

    def start(self, batch: int, beam: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The `state`, `tokens`, `scores` and `ended` that a search starts from."""
        zeros = self.stay.new_zeros
        return (
            zeros(batch, beam, 2 * self.decoder.shape.width),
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
