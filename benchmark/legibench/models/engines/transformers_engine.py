"""Loading a model with transformers, and an engine that calls its `generate` once for each prefix.

That engine is the reference for the shared trunk, and the slow fallback for architectures that the trunk does not know.
"""

from collections.abc import Generator, Iterable
from typing import Any

import torch
import transformers

from legibench.errors import LegibenchError
from legibench.models.engines.device import device_name, has_gpu, release_memory
from legibench.models.engines.jobs import Branch, Engine, EngineInfo, Job, ModelSpec, branches_of
from legibench.models.engines.sampling import sample

# By default, transformers swaps in GPU kernels whose code it fetches from the Hub, unpinned.
DATA_ONLY = {"use_safetensors": True, "use_kernels": False}


def load_model(spec: ModelSpec, head: str = "CausalLM") -> Any:
    """Load safetensors weights, with none of the model's own code."""
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(spec.folder, trust_remote_code=False)
        _fix_longrope(config, spec.context)
        model, report = getattr(transformers, f"AutoModelFor{head}").from_pretrained(
            spec.folder,
            config=config,
            dtype=getattr(torch, spec.precision),
            trust_remote_code=False,
            output_loading_info=True,
            **DATA_ONLY,
        )
        # transformers fills in what is missing with random numbers.
        if report["missing_keys"]:
            raise ValueError(f"its files lack the weights {sorted(report['missing_keys'])[:3]}")
        return model.to("cuda" if has_gpu() else "cpu").eval().requires_grad_(False)
    except Exception as error:  # Each layer below has error types of its own.
        raise LegibenchError(
            f"the model cannot be loaded: {error}",
            f"use a {'causal language model' if head == 'CausalLM' else 'classifier'} that transformers knows, with "
            "safetensors weights that fit in memory. If a download was damaged, delete this folder.",
            spec.folder,
        ) from error


def _fix_longrope(config: Any, context: int) -> None:
    """Choose LongRoPE's factors once, from the context, as vLLM does. transformers would switch in mid-sequence."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and context > rope["original_max_position_embeddings"]:
        rope["short_factor"] = rope["long_factor"]


class TransformersEngine(Engine):
    def __init__(self, model: Any, spec: ModelSpec) -> None:
        self._model = model
        self._context = spec.context
        # A model's own sampling settings and end tokens are no part of a track.
        model.generation_config = transformers.GenerationConfig()
        self.info = EngineInfo("torch-generate", str(torch.__version__), device_name(model.device))

    def grow(self, jobs: Iterable[Job]) -> Generator[tuple[Job, list[Branch]]]:
        for job in jobs:
            job.check(self._context)
            yield job, [self._complete(job, *pair) for pair in zip(job.cuts, branches_of(job), strict=True)]

    def _complete(self, job: Job, cut: int, branch: Branch) -> Branch:
        def draw(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            if branch.stage.candidates:
                logits[0, branch.pick_candidate(logits[0, list(branch.stage.candidates)].tolist())] = torch.inf
            elif sampling := branch.stage.sampling:
                logits[0, sample(logits, [sampling], [branch.random.random()])] = torch.inf
            return logits

        def stage_ended(tokens: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            return torch.tensor([branch.write(int(tokens[0, -1]))], device=tokens.device)

        while not branch.done:
            prompt = torch.tensor([[*job.tokens[:cut], *branch.tokens]], device=self._model.device)
            self._model.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                do_sample=False,
                max_new_tokens=branch.stage.max_tokens,
                repetition_penalty=branch.stage.repetition_penalty,
                logits_processor=transformers.LogitsProcessorList([draw]),
                stopping_criteria=transformers.StoppingCriteriaList([stage_ended]),
            )
        return branch

    def close(self) -> None:
        del self._model
        release_memory()
