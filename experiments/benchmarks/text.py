"""The embeddings of all-MiniLM-L6-v2 beside those of `transformers`, on texts of mixed length."""

import sys
from typing import cast

import numpy as np
import torch

from experiments.benchmarks.timing import Race, race
from uqjax.methods import sentences

BATCH = 32
WORDS = "my card has not arrived and I would like to know why the transfer was declined today"


def run(size: int = 1024) -> dict[str, Race]:
    """The times, tokenising included. Neither has a cache.

    As `sentence-transformers` does, the peer sorts the texts by length, and pads each batch only
    to its longest.
    """
    cast(dict, sys.modules).setdefault("torchvision", None)  # Unused, and may not load.
    import transformers

    rng = np.random.default_rng(0)
    counts = rng.lognormal(np.log(14), 0.8, size).astype(int) + 1
    texts = [" ".join(rng.choice(WORDS.split(), count)) for count in counts]
    tokenizer, peer = (
        kind.from_pretrained(sentences.MODEL, revision=sentences.REVISION)
        for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    limit = {"truncation": True, "max_length": sentences.MAX_TOKENS}

    def expected() -> np.ndarray:
        order, parts = np.argsort(counts), []
        for rows in np.split(order, range(BATCH, size, BATCH)):
            given = tokenizer([texts[i] for i in rows], padding=True, return_tensors="pt", **limit)
            with torch.inference_mode():
                total = (peer(**given).last_hidden_state * given.attention_mask[..., None]).sum(1)
            parts.append(torch.nn.functional.normalize(total))
        return torch.cat(parts).numpy()[order.argsort()]

    tokens = sum(map(len, tokenizer(texts, **limit).input_ids))
    flops = 2 * tokens * sum(weight.numel() for weight in peer.encoder.parameters())
    ratio = race("embeddings", expected, lambda: sentences.embed(texts), 3, flops=flops)
    difference = np.abs(sentences.embed(texts) - expected()).max()
    print(f"The embeddings differ by at most {difference:.2g}.")
    np.testing.assert_array_less(difference, 1e-4)
    return {"embeddings": ratio}
