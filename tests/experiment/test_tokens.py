"""Byte offsets and the selectors."""

import unicodedata
from functools import cache

import pytest
from experiment.specs import REAL
from huggingface_hub import hf_hub_download
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from eve_runner import SpecError
from eve_runner.experiment.records.selection import describe_text, select
from eve_runner.experiment.records.tokens import Encoder
from eve_runner.experiment.spec.selectors import AbsoluteToken, ByteSpan, MatchedSpan, RelativeToken

ARABIC = "في الجملة التالية، الكلمة المميزة هي: كِتَاب. اشرح معناها."


@cache
def encoder(name):
    if name in REAL:
        return Encoder(Tokenizer.from_file(hf_hub_download(REAL[name], "tokenizer.json")))
    pieces = ["<s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a", "▁b"]
    tokenizer = Tokenizer(
        models.BPE({it: id for id, it in enumerate(pieces)}, [("▁", "a"), ("▁", "b")], byte_fallback=True)
    )
    if name == "metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return Encoder(tokenizer)


def slices(tokens):
    return [tokens.text.encode()[start:end] for start, end in tokens.offsets]


TEXTS = st.text(
    st.sampled_from([*"ab  \n\t.'1éßكِتَاب한국語😀\u200d", "\u0301", "\u1112", "\u1161"]), min_size=1, max_size=25
)


@pytest.mark.parametrize("name", [*REAL, "metaspace", "prepend"])
@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(text=TEXTS)
@example(text=ARABIC)
@example(text="👩‍👩‍👧 안녕하세요 <|endoftext|>  x   ")
def test_the_tokens_bytes_make_up_the_text(name, text):
    tokens = encoder(name).tokenize(text)
    assert all(list(bounds) == sorted(bounds) for bounds in zip(*tokens.offsets, strict=True))
    assert {at for start, end in tokens.offsets for at in range(start, end)} == set(range(len(text.encode())))
    if name != "pythia" or unicodedata.is_normalized("NFC", text):
        assert b"".join(slices(tokens)) == text.encode()
        for id, own in zip(tokens.ids, slices(tokens), strict=True):
            assert name not in REAL or encoder(name).decode([id], special=True) == own.decode(errors="replace")


def test_a_split_character_is_split_in_bytes():
    assert encoder("gpt2").tokenize("a 😀").offsets == [(0, 1), (1, 5), (5, 6)]


def test_text_that_a_normalizer_composes_is_selected_whole():
    text = unicodedata.normalize("NFD", "the café of 한국 is")
    tokens = encoder("pythia").tokenize(text)
    for word in ("café", "한국"):
        found = select("t", MatchedSpan(word, subtokens="all", normalization="nfc"), tokens)
        assert text.encode()[slice(*found.span)].decode() == unicodedata.normalize("NFD", word)
        assert encoder("pythia").decode([tokens.ids[at] for at in found.positions]).strip() == word
    with pytest.raises(SpecError, match='it does with normalization = "nfc"'):
        select("t", MatchedSpan("café"), tokens)


def test_there_is_never_a_second_start_token():
    assert encoder("metaspace").tokenize("<s>a").ids.count(0) == encoder("metaspace").tokenize("a").ids.count(0) == 1


def test_a_vocabulary_with_bos_gets_it_once():
    tokenizer = Tokenizer(models.BPE({"a": 0}, []))
    tokenizer.add_special_tokens(["<bos>"])
    assert Encoder(tokenizer).tokenize("a").ids == Encoder(tokenizer).tokenize("<bos>a").ids == [1, 0]


@pytest.mark.parametrize("name", ["metaspace", "prepend"])
def test_a_target_with_a_leading_space_is_one_token(name):
    assert encoder(name).single("target", " a", 999) == encoder(name).tokenizer.token_to_id("▁a")


@pytest.mark.parametrize(
    ("selector", "positions", "coverage", "extra"),
    [
        (MatchedSpan(" cat", 1), [4], "exact", (0, 0)),
        (MatchedSpan("at", 0), [1], "enclosing", (2, 0)),
        (MatchedSpan("the cat", subtokens="all"), [3, 4], "enclosing", (1, 0)),
        (MatchedSpan("the cat", subtokens="first"), [3], "partial", (1, 0)),
        (MatchedSpan("the cat", subtokens="final"), [4], "partial", (0, 0)),
        (ByteSpan(23, 24), [6], "exact", (0, 0)),
        (AbsoluteToken(2), [2], None, None),
        (RelativeToken(1), [5], None, None),
    ],
)
def test_selectors(selector, positions, coverage, extra):
    found = select("t", selector, encoder("gpt2").tokenize("The cat saw the cat 😀"))
    assert (found.positions, found.coverage, found.extra_bytes) == (positions, coverage, extra)


def test_describing_a_text():
    described = describe_text(encoder("smollm2").tokenizer, ARABIC, "كِتَاب")
    chosen = [described.tokens[at] for at in described.selection.positions]
    assert ARABIC.encode()[chosen[0].start : chosen[-1].end].decode().strip() == "كِتَاب"
    assert described.count == len(encoder("smollm2").tokenizer.encode(ARABIC).ids)
    assert described.sha256 in described.text()
