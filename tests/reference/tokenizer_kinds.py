"""Writes a `tokenizer.json` for each part that `tokenizers` 0.22 has, and prints its ids' hash."""

import hashlib
import json

import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

UNKNOWN = "[UNK]"
ADDED = [
    "the",
    AddedToken("and", normalized=False, lstrip=True),
    AddedToken("of", single_word=True),
]
NORMALIZERS = {
    "bert": n.BertNormalizer(),
    "nfc": n.NFC(),
    "nfkd": n.Sequence([n.NFKD(), n.StripAccents(), n.Lowercase()]),
    "nmt": n.Sequence([n.Nmt(), n.NFKC(), n.Strip()]),
    "llama": n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]),
    "pattern": n.Replace(Regex(" {2,}"), " "),
    "bytes": n.ByteLevel(),
}
SPLITS = {
    "none": None,
    "bytes": p.ByteLevel(add_prefix_space=False),
    "spaced-bytes": p.ByteLevel(add_prefix_space=True),
    "bert": p.BertPreTokenizer(),
    "delimiter": p.CharDelimiterSplit(" "),
    "digits": p.Sequence([p.Digits(individual_digits=True), p.ByteLevel(add_prefix_space=False)]),
    "fixed": p.FixedLength(5),
    "punctuation": p.Sequence([p.WhitespaceSplit(), p.Punctuation()]),
    "scripts": p.UnicodeScripts(),
    "pattern": p.Sequence(
        [p.Split(Regex(r"\p{L}+|\s+(?!\S)"), "isolated"), p.ByteLevel(False, False, False)]
    ),
    "t5": p.Sequence([p.WhitespaceSplit(), p.Metaspace()]),
    **{f"meta-{way}": p.Metaspace(prepend_scheme=way) for way in ("always", "first", "never")},
    "meta-whole": p.Metaspace(prepend_scheme="first", split=False),
}


def kinds():
    common = {"vocab_size": 600, "special_tokens": [UNKNOWN], "show_progress": False}

    def bpe(fallback=False, **affixes):
        model = models.BPE(unk_token=UNKNOWN, fuse_unk=fallback, byte_fallback=fallback, **affixes)
        return model, trainers.BpeTrainer(**common, **affixes)

    words = p.Whitespace()
    for name, normalizer in NORMALIZERS.items():
        yield f"normalizer-{name}", bpe(), normalizer, words
    for name, split in SPLITS.items():
        yield f"split-{name}", bpe(), None, split
    yield "fallback", bpe(fallback=True), None, words
    yield "prefix", bpe(continuing_subword_prefix="##"), None, words
    yield "suffix", bpe(end_of_word_suffix="</w>"), None, words
    yield "no-unknown", (models.BPE(), trainers.BpeTrainer(**common)), None, p.ByteLevel()
    unigram = trainers.UnigramTrainer(**common, unk_token=UNKNOWN)
    yield "unigram", (models.Unigram(), unigram), None, p.Metaspace()
    pieces = trainers.WordPieceTrainer(**common)
    yield "wordpiece", (models.WordPiece(unk_token=UNKNOWN), pieces), None, words
    whole = trainers.WordLevelTrainer(**common)
    yield "wordlevel", (models.WordLevel(unk_token=UNKNOWN), whole), None, words


def write(documents):
    hashes = {}
    for name, (model, trainer), normalizer, split in kinds():
        tokenizer = Tokenizer(model)
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, split
        tokenizer.train_from_iterator(documents[5:60], trainer)
        for kind in (name, f"{name}-added"):
            tokenizer.save(f"{kind}.json")
            tokenizer.encode_special_tokens = True
            encoded = tokenizer.encode_batch(documents, add_special_tokens=False)
            ids = np.uint32([own for one in encoded for own in one.ids])
            hashes[kind] = hashlib.sha256(ids).hexdigest()
            tokenizer.add_tokens(ADDED)
    print(json.dumps(hashes))
