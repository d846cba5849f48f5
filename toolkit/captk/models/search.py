"""One whole step of beam search. Exported, it is the step graph, so every runtime and the C library share it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from captk.models.decoders.base import Decoder, Memory
from captk.store.vocabulary import BOUNDARY, UNKNOWN, Vocabulary
from captk_engines.search_options import IMPOSSIBLE

_GROUP = 64
_NEVER = 1000 * IMPOSSIBLE


class SearchStep(nn.Module):
    """Extends each live beam by a word and keeps the best. A beam's score is the sum of its log-probabilities.

    The state starts as zeros:

    - `state` (batch, beam, 2 * width): the LSTM's hidden and cell values.
    - `tokens` (batch, beam, max_length): the words so far, at the right-hand end, with zeros before them.
    - `scores` (batch, beam): best first.
    - `ended` (batch, beam): 1 once a beam takes no more words.

    `banned` (words,) is 1 for words not to say. `limits` holds the least and most words, and how many captions are
    wanted. Scores only fall, so a photo is done as soon as that many of its best beams have ended.

    No caption holds a word twice unless it is repeatable, a word twice running, or three words in a row twice. None
    ends on a dangling word. A pair of words said again must lead on to a word that does not dangle, which allows "a
    train at a train station" but not "a train and a train in the rain".
    """

    dangling: Tensor
    once_only: Tensor
    unsayable: Tensor
    stay: Tensor

    def __init__(self, decoder: Decoder, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.decoder = decoder
        self.max_length = vocabulary.max_length

        def mask(*ids: int) -> Tensor:
            return torch.zeros(len(vocabulary.words)).index_fill(0, torch.tensor(ids, dtype=torch.long), 1.0)

        self.register_buffer("dangling", mask(*vocabulary.dangling))
        self.register_buffer("once_only", 1 - mask(*vocabulary.repeatable))
        self.register_buffer("unsayable", mask(*vocabulary.unsayable))
        self.register_buffer("stay", (1 - mask(BOUNDARY)) * IMPOSSIBLE)  # An ended beam's one choice, at no cost.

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
        gates = decoder.read(tokens[..., -1], decoder.word_offset(memory))
        hidden, cell = decoder.advance(gates, *state.split([decoder.shape.width] * 2, -1))
        log_probs = decoder.output(decoder.combine(hidden, memory)).float().log_softmax(-1)

        rank = torch.arange(beam, dtype=torch.int32, device=tokens.device)
        length = (tokens != BOUNDARY).to(torch.int32).sum(-1, keepdim=True, dtype=torch.int32)  # (batch, beam, 1)
        last_word = length + 1 >= limits[1]
        ruled_out, no_dangling = self._rules(tokens, length < limits[0], last_word)
        log_probs = log_probs + (banned + self.unsayable + no_dangling.float() * self.dangling) * IMPOSSIBLE
        log_probs = log_probs.scatter(2, ruled_out.long(), IMPOSSIBLE)
        over = ended[..., None] != 0
        twin = (length == 0) & (rank[:, None] > 0)  # The beams all start alike, so only the first may grow.
        totals = torch.where(over, self.stay, log_probs) + (scores[..., None] + twin.float() * IMPOSSIBLE)
        scores, parent, word = _best(totals)

        def inherit(values: Tensor) -> Tensor:
            return values.gather(1, parent.expand(-1, -1, values.shape[2]))

        state = inherit(torch.where(over, state, torch.cat([hidden, cell], -1).to(state.dtype)))
        tokens = inherit(tokens)
        impossible = scores[..., None] < IMPOSSIBLE / 2  # Fewer words were allowed than there are beams.
        stops = (word == BOUNDARY) | impossible
        tokens = torch.where(stops, tokens, torch.cat([tokens[..., 1:], word], -1))
        ended = (stops | (inherit(length) + 1 >= limits[1]))[..., 0].to(torch.int32)
        done = torch.maximum(ended, (rank >= limits[2]).to(torch.int32)).amin(1)
        return state, tokens, scores, torch.maximum(ended, done[:, None]), done

    def _rules(self, tokens: Tensor, too_short: Tensor, last_word: Tensor) -> tuple[Tensor, Tensor]:
        """The ids that may not come next, and whether dangling words may not either.

        The ids are (batch, beam, max_length + 1). UNKNOWN, which is never said anyway, fills the gaps.
        """
        said = tokens != BOUNDARY
        shifted = torch.cat([torch.zeros_like(tokens[..., :2]), tokens], -1)
        after_same_word = said & (shifted[..., 1:-1] == tokens[..., -1:])
        after_same_pair = after_same_word & (shifted[..., :-2] == tokens[..., -2:-1])
        repeats = (said & (_look_up(self.once_only, tokens))) | after_same_pair | (after_same_word & last_word)
        repeats = repeats | (said & (tokens == tokens[..., -1:]))

        same_pair = said[..., 1:-1] & (tokens[..., 1:-1] == tokens[..., -1:]) & (tokens[..., :-2] == tokens[..., -2:-1])
        echoes = same_pair.to(torch.int32).amax(-1, keepdim=True) > 0
        dangles = _look_up(self.dangling, tokens[..., -1:])
        filler = torch.full_like(tokens[..., :1], UNKNOWN)
        end = torch.where(too_short | echoes | dangles, torch.full_like(filler, BOUNDARY), filler)
        return torch.cat([torch.where(repeats, tokens, filler), end], -1), last_word | (echoes & ~dangles)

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
    def search(self, memory: Memory, beam: int, wanted: int = 1) -> Tensor:
        """The `tokens` of a whole search, for training, which has features but no bundle."""
        state = self.start(len(memory[0]), beam)
        limits = state[1].new_tensor([1, self.max_length, wanted])
        for _ in range(self.max_length):
            *state, done = self(*state, torch.zeros_like(self.stay), limits, *memory)
            if done.all():
                break
        return state[1]


def _best(totals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The best of (batch, beam, words): their scores (batch, beam), then their beams and words, each (batch, beam, 1).

    TopK goes through its input one value at a time, and would be a third of a step. The best values lie in the groups
    with the best maxima, so it is run on the maxima, and then on those groups alone.
    """
    beam, groups = totals.shape[1], -(-totals.shape[2] // _GROUP)
    grouped = functional.pad(totals, (0, groups * _GROUP - totals.shape[2]), value=_NEVER).reshape(
        -1, beam * groups, _GROUP
    )
    chosen = grouped.amax(-1).topk(beam).indices
    scores, place = grouped.gather(1, chosen[..., None].expand(-1, -1, _GROUP)).flatten(1).topk(beam)
    slot, within = _divide(place, _GROUP)
    parent, group = _divide(chosen.gather(1, slot), groups)
    return scores, parent[..., None], (group * _GROUP + within).to(torch.int32)[..., None]


def _divide(counts: Tensor, by: int) -> tuple[Tensor, Tensor]:
    """Quotient and remainder, through floats: integer division exports as eight operators."""
    quotient = ((counts.float() + 0.5) / by).long()
    return quotient, counts - quotient * by


def _look_up(mask: Tensor, ids: Tensor) -> Tensor:
    """`mask[ids] > 0`, exported as a plain Gather: indexing would give a GatherND, which takes no int32."""
    return functional.embedding(ids, mask[:, None]).squeeze(-1) > 0
