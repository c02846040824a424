"""Inner loop of the scan: cheap integer scores that exclude rows from a query's neighbors.

A row's code is a sequence of 32-bit words. Codes are stored word-major in panels of `ROWS_PER_PANEL` rows, so that
each SIMD lane handles one row and no horizontal sum is needed. Each load is reused for four queries.
"""

from typing import Any, NamedTuple

import numpy as np

from synth.runtime.intrinsics import (
    HAS_AVX512,
    add_saturating,
    bitwise_and,
    bitwise_xor,
    madd_int8,
    make_enum_values,
    not_equal,
    popcount,
    reinterpret,
    shift_right,
)
from synth.runtime.jit import inlined, subkernel
from synth.runtime.simd import convert, full_like, less_equal_mask, load, madd_int16, maximum, splat, store
from synth.runtime.types import IndexArray, Int32Array

# Code types: the content of a word, and its score.
#   INT16_DOT          two int16; |x|^2 / 2 - x.q, which is half the squared distance minus |q|^2 / 2
#   INT8_DOT           four int8, scored like INT16_DOT. Within a block of words, each half-word has a separate
#                      int16 sum. Query bytes must be unsigned, so they are MAX_INT8_CODE - q; a block's first word
#                      initializes the sums to cancel that offset. Intermediate sums may wrap; the final ones fit.
#   INT16_L1           two int16; the sum of absolute differences
#   INT16_CHEBYSHEV    two int16; the maximum absolute difference
#   FLOAT32_MINKOWSKI  a float32 in [-1/2, 1/2]; the bits of an approximate sum of powers, ordered like the sum
#   BIT_HAMMING        32 bits; the number that differ
#   BYTE_HAMMING       four bytes; the number that differ
#   NO_FILTER          no words; every row passes
INT16_DOT, INT8_DOT, INT16_L1, INT16_CHEBYSHEV, FLOAT32_MINKOWSKI, BIT_HAMMING, BYTE_HAMMING, NO_FILTER = (
    make_enum_values(8)
)
WORDS_PER_BLOCK = 33
MAX_INT8_CODE = 90  # two products of a byte and an offset byte must fit in int16

ROWS_PER_PANEL = 64 if HAS_AVX512 else 16
QUERIES_PER_GROUP = 4
MAX_THRESHOLD = 2**31 - 1
MIN_THRESHOLD = -(2**31)
_FLOAT32_ONE_BITS = 127 << 23
_MAX_FLOAT32_CODE_ERROR = 2.0**-23  # in a difference of two FLOAT32_MINKOWSKI codes
_MAX_POWER_OVERESTIMATE = 1.07  # using a float's bits as its logarithm overestimates a power by <= 6.15%


class QuantizedCodes(NamedTuple):
    """Encoded points. A row is farther than distance L if the code distance exceeds `L * scale + tolerance`."""

    code_type: int
    panels: Int32Array  # (panels, words, ROWS_PER_PANEL)
    base_scores: Int32Array  # initial score of each slot: |x|^2 / 2 for dot-product codes
    rows: IndexArray  # the row in each slot, or -1
    scale: float
    tolerance: float
    exponent: float
    prefix_word_count: int = 0  # leading words of principal coordinates, which alone exclude most panels


@inlined
def compute_score_threshold(codes: QuantizedCodes, reduced: float, base_score: int) -> int:
    """Return the maximum score of a row within the reduced distance `reduced` of a query with `base_score`."""
    if codes.code_type <= INT8_DOT:
        threshold = (np.sqrt(reduced) * codes.scale + codes.tolerance) ** 2 / 2 - base_score
    elif codes.code_type == FLOAT32_MINKOWSKI:
        return int(np.float32(reduced * codes.scale * _MAX_POWER_OVERESTIMATE + codes.tolerance).view(np.int32))
    else:
        threshold = reduced * codes.scale + codes.tolerance
    return int(threshold) if threshold < MAX_THRESHOLD else MAX_THRESHOLD


@inlined
def _accumulate(code_type: int, exponent: float, accumulator: Any, words: Any, word: int) -> Any:
    """Accumulate the score of one query `word` against the corresponding `words` of a panel's rows."""
    query = full_like(words, word)
    if code_type == INT16_DOT:  # the query's words are negated
        return accumulator + madd_int16(reinterpret(words, np.int16), reinterpret(query, np.int16))
    if code_type == BIT_HAMMING:
        return accumulator + popcount(bitwise_xor(words, query))
    if code_type == BYTE_HAMMING:  # a count that wraps around only lets more rows pass
        mismatches = not_equal(reinterpret(words, np.uint8), reinterpret(query, np.uint8))
        return reinterpret(reinterpret(accumulator, np.uint8) + mismatches, np.int32)
    if code_type == FLOAT32_MINKOWSKI:
        float_diff = abs(reinterpret(words, np.float32) - reinterpret(query, np.float32))
        zero = full_like(float_diff, 0)
        logarithm = convert(
            reinterpret(maximum(float_diff - full_like(float_diff, _MAX_FLOAT32_CODE_ERROR), zero), np.int32),
            np.float32,
        )
        logarithm = logarithm * full_like(float_diff, exponent) + full_like(
            float_diff, (1 - exponent) * _FLOAT32_ONE_BITS
        )
        term = reinterpret(convert(maximum(logarithm, zero), np.int32), np.float32)
        return reinterpret(reinterpret(accumulator, np.float32) + term, np.int32)
    diff = reinterpret(abs(reinterpret(words, np.int16) - reinterpret(query, np.int16)), np.uint16)
    halves = reinterpret(accumulator, np.uint16)
    return reinterpret(add_saturating(halves, diff) if code_type == INT16_L1 else maximum(halves, diff), np.int32)


@inlined
def _merge_partial_scores(code_type: int, partial_scores: Any) -> Any:
    """Reduce the two or four partial scores packed in each int32 lane to one score."""
    unsigned = reinterpret(partial_scores, np.uint32)
    if code_type == BYTE_HAMMING:
        shifted = shift_right(unsigned, full_like(unsigned, 8))
        even_bytes = full_like(unsigned, 0x00FF00FF)
        unsigned = bitwise_and(unsigned, even_bytes) + bitwise_and(shifted, even_bytes)
    elif code_type != INT16_L1 and code_type != INT16_CHEBYSHEV:
        return partial_scores
    low, high = bitwise_and(unsigned, full_like(unsigned, 0xFFFF)), shift_right(unsigned, full_like(unsigned, 16))
    return reinterpret(maximum(low, high) if code_type == INT16_CHEBYSHEV else low + high, np.int32)


@inlined
def _append_if_passing(
    code_type: int,
    partial_scores: Any,
    query: int,
    thresholds: Int32Array,
    scores: Int32Array,
    passed: IndexArray,
    count: int,
) -> int:
    """Append `query` to `passed` and its scores to `scores` if any row passes. Return the new `count`."""
    score = _merge_partial_scores(code_type, partial_scores)
    if less_equal_mask(score, full_like(score, thresholds[np.uint64(query)])):
        store(scores, count * ROWS_PER_PANEL, score)
        passed[count] = query
        return count + 1
    return count


@inlined
def _append_group(
    code_type: int,
    group_scores: Any,
    first: int,
    thresholds: Int32Array,
    scores: Int32Array,
    passed: IndexArray,
    count: int,
) -> int:
    """Apply `_append_if_passing` to four queries. It is unrolled, since a loop would spill the vectors to memory."""
    count = _append_if_passing(code_type, group_scores[0], first, thresholds, scores, passed, count)
    count = _append_if_passing(code_type, group_scores[1], first + 1, thresholds, scores, passed, count)
    count = _append_if_passing(code_type, group_scores[2], first + 2, thresholds, scores, passed, count)
    return _append_if_passing(code_type, group_scores[3], first + 3, thresholds, scores, passed, count)


@inlined
def _score_words(
    code_type: int,
    codes: QuantizedCodes,
    panel: int,
    query_codes: Int32Array,
    thresholds: Int32Array,
    scores: Int32Array,
    passed: IndexArray,
) -> int:
    """Implement `score_panel` for a constant `code_type`, by accumulating over all words."""
    word_count, count = query_codes.shape[1], 0
    for first in range(0, len(query_codes), QUERIES_PER_GROUP):
        a = b = c = d = (
            load(codes.base_scores, panel * ROWS_PER_PANEL, ROWS_PER_PANEL)
            if code_type == INT16_DOT
            else splat(np.int32(0), ROWS_PER_PANEL)
        )
        query_a, query_b, query_c, query_d = (
            query_codes[first],
            query_codes[first + 1],
            query_codes[first + 2],
            query_codes[first + 3],
        )
        for word in range(word_count):
            words = load(codes.panels, (panel * word_count + word) * ROWS_PER_PANEL, ROWS_PER_PANEL)
            a = _accumulate(code_type, codes.exponent, a, words, query_a[word])
            b = _accumulate(code_type, codes.exponent, b, words, query_b[word])
            c = _accumulate(code_type, codes.exponent, c, words, query_c[word])
            d = _accumulate(code_type, codes.exponent, d, words, query_d[word])
        count = _append_group(code_type, (a, b, c, d), first, thresholds, scores, passed, count)
    return count


@inlined
def _append_candidate(
    prefix_scores: Any,
    query: int,
    thresholds: Int32Array,
    tail_norms: Int32Array,
    scores: Int32Array,
    passed: IndexArray,
    count: int,
) -> int:
    """Append `query` if a row could still pass, and return the new `count`. Branchless: the test is unpredictable."""
    index = np.uint64(query)
    store(scores, count * ROWS_PER_PANEL, prefix_scores)
    passed[np.uint64(count)] = query
    return count + int(
        less_equal_mask(
            prefix_scores, full_like(prefix_scores, min(thresholds[index] + tail_norms[index], MAX_THRESHOLD))
        )
        != 0
    )


@inlined
def _score_prefix_first(
    codes: QuantizedCodes,
    panel: int,
    query_codes: Int32Array,
    thresholds: Int32Array,
    tail_norms: Int32Array,
    scores: Int32Array,
    passed: IndexArray,
) -> int:
    """Score INT16_DOT codes by partial distance: later words lower a score by at most the query's `tail_norms`."""
    word_count, candidate_count, count = query_codes.shape[1], 0, 0
    squares = splat(np.int32(0), ROWS_PER_PANEL)
    for word in range(codes.prefix_word_count):
        coords = reinterpret(load(codes.panels, (panel * word_count + word) * ROWS_PER_PANEL, ROWS_PER_PANEL), np.int16)
        squares += madd_int16(coords, coords)
    prefix_base = shift_right(squares, full_like(squares, 1))
    for first in range(0, len(query_codes), QUERIES_PER_GROUP):
        a = b = c = d = prefix_base
        for word in range(codes.prefix_word_count):
            words = load(codes.panels, (panel * word_count + word) * ROWS_PER_PANEL, ROWS_PER_PANEL)
            a = _accumulate(INT16_DOT, 0.0, a, words, query_codes[first, word])
            b = _accumulate(INT16_DOT, 0.0, b, words, query_codes[first + 1, word])
            c = _accumulate(INT16_DOT, 0.0, c, words, query_codes[first + 2, word])
            d = _accumulate(INT16_DOT, 0.0, d, words, query_codes[first + 3, word])
        candidate_count = _append_candidate(a, first, thresholds, tail_norms, scores, passed, candidate_count)
        candidate_count = _append_candidate(b, first + 1, thresholds, tail_norms, scores, passed, candidate_count)
        candidate_count = _append_candidate(c, first + 2, thresholds, tail_norms, scores, passed, candidate_count)
        candidate_count = _append_candidate(d, first + 3, thresholds, tail_norms, scores, passed, candidate_count)
    tail_base = load(codes.base_scores, panel * ROWS_PER_PANEL, ROWS_PER_PANEL) - prefix_base
    for entry in range(candidate_count):
        score, query_code = (
            load(scores, entry * ROWS_PER_PANEL, ROWS_PER_PANEL) + tail_base,
            query_codes[np.uint64(passed[entry])],
        )
        for word in range(codes.prefix_word_count, word_count):
            words = load(codes.panels, (panel * word_count + word) * ROWS_PER_PANEL, ROWS_PER_PANEL)
            score = _accumulate(INT16_DOT, 0.0, score, words, query_code[np.uint64(word)])
        count = _append_if_passing(INT16_DOT, score, passed[entry], thresholds, scores, passed, count)
    return count


@inlined
def _accumulate_int8(sums: Any, words: Any, word: int) -> Any:
    """Add the byte products of one INT8_DOT query `word` and a panel's `words` to the int16 `sums`."""
    return sums + madd_int8(reinterpret(full_like(words, word), np.uint8), reinterpret(words, np.int8))


@inlined
def _score_int8(
    codes: QuantizedCodes,
    panel: int,
    query_codes: Int32Array,
    thresholds: Int32Array,
    scores: Int32Array,
    passed: IndexArray,
) -> int:
    """Implement `score_panel` for INT8_DOT codes."""
    word_count, count = query_codes.shape[1], 0
    for first in range(0, len(query_codes), QUERIES_PER_GROUP):
        total_a = total_b = total_c = total_d = load(codes.base_scores, panel * ROWS_PER_PANEL, ROWS_PER_PANEL)
        query_a, query_b, query_c, query_d = (
            query_codes[first],
            query_codes[first + 1],
            query_codes[first + 2],
            query_codes[first + 3],
        )
        for block in range(0, word_count, WORDS_PER_BLOCK):
            a = b = c = d = reinterpret(
                load(codes.panels, (panel * word_count + block) * ROWS_PER_PANEL, ROWS_PER_PANEL), np.int16
            )
            for word in range(block + 1, min(block + WORDS_PER_BLOCK, word_count)):
                words, index = (
                    load(codes.panels, (panel * word_count + word) * ROWS_PER_PANEL, ROWS_PER_PANEL),
                    np.uint64(word),
                )
                a = _accumulate_int8(a, words, query_a[index])
                b = _accumulate_int8(b, words, query_b[index])
                c = _accumulate_int8(c, words, query_c[index])
                d = _accumulate_int8(d, words, query_d[index])
            ones = full_like(a, 1)
            total_a += madd_int16(a, ones)
            total_b += madd_int16(b, ones)
            total_c += madd_int16(c, ones)
            total_d += madd_int16(d, ones)
        count = _append_group(INT16_DOT, (total_a, total_b, total_c, total_d), first, thresholds, scores, passed, count)
    return count


@subkernel
def score_panel(
    codes: QuantizedCodes,
    panel: int,
    query_codes: Int32Array,
    thresholds: Int32Array,
    tail_norms: Int32Array,
    scores: Int32Array,
    passed: IndexArray,
) -> int:
    """Write to `passed` the queries for which any row of `panel` passes, and return their count.

    `scores` receives `ROWS_PER_PANEL` scores for each. The number of queries must be a multiple of four. Each code
    type is passed on as a constant, so that it compiles to a specialized loop.
    """
    if codes.prefix_word_count:
        return _score_prefix_first(codes, panel, query_codes, thresholds, tail_norms, scores, passed)
    if codes.code_type == INT16_DOT:
        return _score_words(INT16_DOT, codes, panel, query_codes, thresholds, scores, passed)
    if codes.code_type == INT8_DOT:
        return _score_int8(codes, panel, query_codes, thresholds, scores, passed)
    if codes.code_type == INT16_L1:
        return _score_words(INT16_L1, codes, panel, query_codes, thresholds, scores, passed)
    if codes.code_type == INT16_CHEBYSHEV:
        return _score_words(INT16_CHEBYSHEV, codes, panel, query_codes, thresholds, scores, passed)
    if codes.code_type == FLOAT32_MINKOWSKI:
        return _score_words(FLOAT32_MINKOWSKI, codes, panel, query_codes, thresholds, scores, passed)
    if codes.code_type == BYTE_HAMMING:
        return _score_words(BYTE_HAMMING, codes, panel, query_codes, thresholds, scores, passed)
    return _score_words(BIT_HAMMING, codes, panel, query_codes, thresholds, scores, passed)


@subkernel
def compute_half_squared_norm(code_type: int, words: Int32Array) -> int:
    """Return |x|^2 / 2, rounded down, of an INT16_DOT or INT8_DOT code."""
    squares = 0
    if code_type == INT8_DOT:
        for block in range(0, len(words), WORDS_PER_BLOCK):
            for i in range(block + 1, min(block + WORDS_PER_BLOCK, len(words))):
                word = words[np.uint64(i)]
                squares += np.int8(word) ** 2 + np.int8(word >> 8) ** 2 + np.int8(word >> 16) ** 2 + (word >> 24) ** 2
    else:
        for i in range(len(words)):
            squares += np.int16(words[i]) ** 2 + (words[i] >> 16) ** 2
    return squares >> 1


@inlined
def prepare_query_code(code_type: int, words: Int32Array, query_code: Int32Array) -> int:
    """Copy `words` to `query_code`, negated for dot-product codes, and return the query's base score."""
    for i in range(len(words)):
        word = words[i]
        if code_type == INT16_DOT:
            word = (-(word >> 16) << 16) | (-word & 0xFFFF)
        elif code_type == INT8_DOT:  # flipping a byte's top bit adds 128, so no byte borrows from the next
            word = (MAX_INT8_CODE + 128) * 0x01010101 - (word ^ 0x80808080)
        query_code[i] = word
    return compute_half_squared_norm(code_type, words)
