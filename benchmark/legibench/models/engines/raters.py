"""Models that score or embed a text: reward models that transformers knows, and the sentence encoder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import transformers

from legibench.errors import LegibenchError
from legibench.models.engines.device import release_memory
from legibench.models.engines.jobs import Encoder, ModelSpec, Rated
from legibench.models.engines.transformers_engine import DATA_ONLY, load_model


class TorchRater:
    """Rates one text at a time, so that no score depends on padding. The last class is taken for the good one."""

    def __init__(self, spec: ModelSpec, by_step: bool) -> None:
        self._model = load_model(spec, "TokenClassification" if by_step else "SequenceClassification")
        self._model.config.use_cache = False

    def rate(self, batch: Sequence[Rated]) -> Iterator[list[float]]:
        return map(self._rate, batch)

    @torch.inference_mode()
    def _rate(self, text: Rated) -> list[float]:
        given = {"input_ids": text.tokens, "attention_mask": [1] * len(text.tokens), "token_type_ids": text.segments}
        inputs = {name: torch.tensor([ids], device=self._model.device) for name, ids in given.items() if ids}
        logits = self._model(**inputs).logits[0].float()
        odds = logits[..., -1] - logits[..., :-1].logsumexp(-1) if logits.shape[-1] > 1 else logits[..., 0]
        return list(odds[list(text.marks)].sigmoid().tolist()) if text.marks else [float(odds)]

    def close(self) -> None:
        del self._model
        release_memory()


def load_encoder(folder: Path) -> Encoder:
    from sentence_transformers import SentenceTransformer

    transformers.logging.disable_progress_bar()
    try:
        model = SentenceTransformer(
            str(folder), local_files_only=True, trust_remote_code=False, model_kwargs=dict(DATA_ONLY)
        )
    except Exception as error:  # Each layer below has error types of its own.
        cause = f"the sentence encoder cannot be loaded: {error}"
        raise LegibenchError(cause, "delete this folder, so that it is downloaded again.", folder) from error
    return lambda sentences: model.encode(list(sentences), normalize_embeddings=True, show_progress_bar=False)
