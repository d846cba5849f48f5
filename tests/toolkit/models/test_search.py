"""The step module against a beam search written plainly, a sentence at a time, on PyTorch's own LSTM."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from captk.models.decoders import DECODERS
from captk.models.decoders.base import DecoderShape
from captk.models.search import SearchStep
from captk.store.vocabulary import Vocabulary
from captk_engines.decoding.search_options import IMPOSSIBLE

END, UNKNOWN, HISTORY = 0, 1, 8


def make(kind, seed, words, photos, end_bias=0.0):
    torch.manual_seed(seed)
    decoder = DECODERS[kind](DecoderShape(words, 8, 64, 6, 4, 5, dropout=0.0, tied=False)).eval().requires_grad_(False)
    decoder.output.weight.mul_(4)
    decoder.output.bias[END] += end_bias
    return decoder, decoder.remember(torch.randn(photos, 6), torch.randn(photos, 4, 5))


def next_log_probs(decoder, memory, said):
    lstm = torch.nn.LSTMCell(8, 64)

    def reorder(gates):  # Ours are input, forget, output, candidate.
        i, f, o, g = gates.chunk(4)
        return torch.cat([i, f, g, o])

    lstm.weight_ih.data, lstm.bias_ih.data = reorder(decoder.input_gates.weight), reorder(decoder.input_gates.bias)
    lstm.weight_hh.data, lstm.bias_hh.data = reorder(decoder.hidden_gates.weight), torch.zeros(256)
    offset, state = decoder.word_offset(memory), None
    for word in [END, *said]:
        state = lstm(decoder.vectors.weight[word][None] * 10 + (0 if offset is None else offset[0]), state)
    return decoder.output(decoder.combine(state[0][None], memory))[0, 0].log_softmax(0).tolist()


def echoes(said):
    pairs = list(itertools.pairwise(said))
    return bool(pairs) and pairs[-1] in pairs[:-1]


def closers(vocabulary):
    return set(vocabulary.closing) or set(range(1, 10)) - set(vocabulary.dangling)


def is_whole(said, log_probs, vocabulary, shortest):
    further = sum(math.exp(log_probs[word]) for word in closers(vocabulary))
    chance = 1 - further if said and said[-1] in closers(vocabulary) else math.exp(log_probs[END])
    return chance > 0.5 and len(said) >= shortest and not echoes(said)


def allowed(said, word, kept, vocabulary, banned, shortest, longest):
    """`kept` is the length at which the beam last could have stopped, before this word."""
    dangles = bool(said) and said[-1] in vocabulary.dangling
    if word == END:
        return len(said) == longest or (len(said) >= shortest and not echoes(said) and not dangles)
    final = len(said) + 1 == longest and not kept
    triples = list(zip(said, said[1:], said[2:], strict=False))
    return not (
        word == UNKNOWN
        or len(said) == longest
        or word in banned
        or (said[-1:] == [word] and (word not in vocabulary.doubling or said[-2:-1] == [word]))
        or (word in said and word not in vocabulary.repeatable)
        or (*said[-2:], word) in triples
        or (word in vocabulary.dangling and echoes(said) and not dangles)
        or (final and word in set(vocabulary.dangling) - closers(vocabulary))
        or (final and (*said[-1:], word) in itertools.pairwise(said))
    )


def reference(decoder, memory, vocabulary, beam, banned, doubts, shortest, longest):
    beams = [(0.0, [], False, 0)]
    while not all(ended for _, _, ended, _ in beams):
        grown, cut_short = [], []
        taken = {0, *(len(said) for _, said, ended, _ in beams if ended)}
        for rank, (score, said, ended, kept) in enumerate(beams):
            if ended:
                grown.append((score, said, True, kept))
                continue
            log_probs = next_log_probs(decoder, memory, said)
            kept = len(said) if is_whole(said, log_probs, vocabulary, shortest) else kept
            if len(said) == longest and 0 < kept < longest:
                cut_short.append((score + log_probs[END], said[:kept], True, kept))
                continue
            if doubts:
                if not rank and kept not in taken and len(said) < longest and said[-1] in vocabulary.dangling:
                    doubted = sum(math.exp(own) * -math.expm1(one) for own, one in zip(log_probs, doubts, strict=True))
                    grown.append((score + math.log(doubted + 1e-6) - 3, said[:kept], True, kept))
                log_probs = [own + one for own, one in zip(log_probs, doubts, strict=True)]
            for word, log_prob in enumerate(log_probs):
                if allowed(said, word, kept, vocabulary, banned, shortest, longest):
                    grown.append((score + log_prob, said if word == END else [*said, word], word == END, kept))
        beams = cut_short[:1] if len(cut_short) == len(beams) else sorted(grown, key=lambda one: -one[0])[:beam]
    return [found[:3] for found in beams]


def run(step, memory, beam, banned, limits):
    state = step.start(len(memory[0]), beam)
    mask = torch.zeros_like(step.stay).index_fill(0, torch.tensor(sorted(banned), dtype=torch.long), 1)
    rest = (mask, torch.tensor(limits, dtype=torch.int32), *memory)
    for _ in range(limits[1] + 1):
        *state, done = step(*state, *rest)
        if done.all():
            return state, rest
    raise AssertionError("the search ran past its longest length")


some_words = st.frozensets(st.integers(2, 9), max_size=8)


@given(
    kind=st.sampled_from(list(DECODERS)),
    seed=st.integers(0, 10_000),
    beam=st.integers(1, 5),
    wanted=st.integers(1, 5),
    photos=st.integers(1, 3),
    end_bias=st.sampled_from([-30.0, -2.0, 0.0, 2.0]),
    lengths=st.lists(st.integers(1, HISTORY), min_size=2, max_size=2).map(sorted),
    dangling=st.frozensets(st.integers(2, 9), max_size=3),
    once_only=some_words,
    doubling=some_words,
    closing=st.frozensets(st.integers(2, 9), max_size=4),
    banned=st.frozensets(st.integers(2, 9), max_size=4),
    doubted=st.none() | some_words,
)
@pytest.mark.slow
def test_search_equals_the_plain_reference(
    kind, seed, beam, wanted, photos, end_bias, lengths, dangling, once_only, doubling, closing, banned, doubted
):
    repeatable = tuple(set(range(2, 10)) - once_only)
    words = ("<end>", "<unk>", *"abcdefgh")
    vocabulary = Vocabulary(words, tuple(dangling), repeatable, HISTORY, tuple(doubling - once_only), tuple(closing))
    decoder, memory = make(kind, seed, 10, photos, end_bias)
    doubts = [] if doubted is None else [-6.0 * (word in doubted) for word in range(10)]
    step, wanted = SearchStep(decoder, vocabulary, doubting=bool(doubts)), min(wanted, beam)
    given = (*memory, torch.tensor(doubts).expand(photos, 1, -1)) if doubts else memory
    state, rest = run(step, given, beam, banned, [*lengths, wanted])
    for photo in range(photos):
        own = [tensor[photo : photo + 1] for tensor in memory]
        expected = reference(decoder, own, vocabulary, beam, banned, doubts, *lengths)[:wanted]
        ranked = zip(state[2][photo].tolist(), state[1][photo].tolist(), strict=True)
        found = [(score, [t for t in tokens if t]) for score, tokens in ranked if score > IMPOSSIBLE / 2][:wanted]
        assert [said for _, said in found] == [said for _, said, _ in expected]
        assert [score for score, _ in found] == pytest.approx([score for score, _, _ in expected], abs=1e-3)
        assert len({tuple(said) for _, said in found}) == len(found)

    *after, done = step(*state, *rest)
    real = state[2] > IMPOSSIBLE / 2
    assert done.all()
    assert all(torch.equal(a[real], b[real]) for a, b in zip(state, after, strict=True))


def test_a_caption_comes_back_when_no_beam_ends_and_holds_no_loop():
    decoder, memory = make("merge", 0, 30, 4, end_bias=-50)
    decoder.output.bias[[UNKNOWN, 2, 3]] += 30  # Left alone, it would say these three for ever.
    vocabulary = Vocabulary(("<end>", "<unk>", *map(str, range(28))), (2,), (2, 3), 20)
    for tokens in SearchStep(decoder, vocabulary).search(memory, beam=3)[:, 0].tolist():
        said = vocabulary.encode(vocabulary.decode(tokens))[:-1]
        triples = list(zip(said, said[1:], said[2:], strict=False))
        assert min(said) > UNKNOWN
        assert len(set(triples)) == len(triples) > 10
        assert said[-1] != 2
