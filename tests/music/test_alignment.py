import numpy as np
import pytest

from stagework.music.orchestration.pairing import align, similarity

C_MAJOR, C_MINOR, C = np.array([0b10010001]), np.array([0b10001001]), np.array([1])


def test_similarity_by_hand():
    assert [similarity(C_MAJOR, other)[0] for other in (C_MAJOR, C_MINOR, C, 0 * C)] == [
        5,
        0,
        -2.5,
        0,
    ]


def gap(length):
    return 2 + length if length else 0


def best_by_definition(first, second):
    """Tries every gap length in every cell."""
    best = np.zeros((len(first) + 1, len(second) + 1))
    for i, j in np.ndindex(len(first), len(second)):
        best[i + 1, j + 1] = max(
            best[i, j] + similarity(first[i], second[j]),
            *(best[k, j + 1] - gap(i + 1 - k) for k in range(i + 1)),
            *(best[i + 1, k] - gap(j + 1 - k) for k in range(j + 1)),
        )
    return max(best[-1, 1:].max(), best[1:, -1].max())


@pytest.mark.parametrize("seed", range(25))
def test_the_alignment_is_the_best_there_is(seed):
    rng = np.random.default_rng(seed)
    first, second = (rng.integers(0, 8, rng.integers(8, 20)) for _ in range(2))
    pairs = align(first, second)
    inner = sum(gap(skipped) for skipped in (np.diff(pairs, axis=0) - 1).ravel())
    ends = gap(pairs[0].min()) + gap((np.array([len(first), len(second)]) - 1 - pairs[-1]).min())
    score = similarity(first[pairs[:, 0]], second[pairs[:, 1]]).sum() - inner - ends
    assert score == pytest.approx(best_by_definition(first, second))


def test_known_insertions_and_deletions_are_recovered():
    chords = np.random.default_rng(0).permutation(np.arange(1, 4096))
    first = chords[:300]
    kept = np.delete(np.arange(300), np.r_[0:5, 100:130, 200])
    second = np.insert(first[kept], [40] * 12 + [222], chords[300:313])
    pairs = align(first, second)
    assert pairs[:, 0].tolist() == kept.tolist()
    assert np.array_equal(first[pairs[:, 0]], second[pairs[:, 1]])
