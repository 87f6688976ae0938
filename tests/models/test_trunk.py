"""The shared trunk against transformers' `generate`, on tiny random models, and on a GPU if there is one."""

import copy
import random
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from operations import step_counts

from legibench import LegibenchError
from legibench.models.engines import Job, ModelSpec, Sampling, Stage, logprob_stages, open_engine
from legibench.models.engines.device import has_gpu
from legibench.models.engines.transformers_engine import TransformersEngine, load_model
from legibench.models.engines.trunk import CHUNK, TrunkEngine, decoder, kernels
from legibench.models.engines.trunk.decoder import Decoder
from legibench.models.engines.trunk.sequences import Cache

from support.models import longrope, tiny_model

DEVICE = "cuda" if has_gpu() else "cpu"
SPEC = ModelSpec(Path(), "float32", 1024)
STOPS = frozenset(range(3, 12))
FORCED = Stage(7, insert=(20, 21, 22), stop_tokens=STOPS, finished=lambda written: written[-1] > 115)
FREE_THEN_FORCED = (
    Stage(12, stop_tokens=STOPS, repetition_penalty=1.3),
    replace(FORCED, skip=lambda free: len(free) == 2),
)
LLAMA_3_POSITIONS = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def job(cuts, stages=FREE_THEN_FORCED, key="job"):
    numbers = random.Random(f"{key} {cuts}")
    return Job(key, [numbers.randrange(12, 128) for _ in range(cuts[-1])], cuts, stages)


def completions(engine, jobs):
    return {done.key: made for done, made in engine.run(jobs)}


def both(model, spec=SPEC):
    model.to(DEVICE)
    return TrunkEngine(copy.deepcopy(model).requires_grad_(False), spec), TransformersEngine(model, spec)


@pytest.fixture(scope="module")
def engines():
    return both(tiny_model())


@pytest.mark.parametrize("portable", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["best", "portable"])
@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("llama", {}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("llama", {"rope_parameters": LLAMA_3_POSITIONS}),
        ("mistral", {"sliding_window": None}),
        ("phi3", {"num_key_value_heads": 4}),
        ("phi3", {"partial_rotary_factor": 0.75}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 32}),
    ],
)
def test_each_architecture_writes_what_generate_writes(model_type, changes, portable, monkeypatch):
    if portable:
        monkeypatch.setattr(decoder, "best_kernels", lambda *_: kernels.PORTABLE)
    trunk, plain = both(tiny_model(model_type, **changes))
    jobs = [job([1, 2, 40, 40, 511, 512, 513, 600]), job([5, 300], [FORCED], "forced")]
    assert completions(trunk, jobs) == completions(plain, jobs)


cut_lists = st.lists(st.integers(1, 300), min_size=1, max_size=4).map(sorted)


@settings(max_examples=15)
@given(
    st.lists(st.tuples(cut_lists, st.sampled_from([FREE_THEN_FORCED, (FORCED,), (Stage(1),)])), min_size=1, max_size=3)
)
def test_any_mix_of_jobs_gives_what_generate_gives(engines, shapes):
    jobs = [job(cuts, stages, str(index)) for index, (cuts, stages) in enumerate(shapes)]
    assert completions(engines[0], jobs) == completions(engines[1], jobs)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 600), cut_lists, st.sampled_from([(), (20, 21)])), min_size=1, max_size=4))
def test_logprobs_are_generates_probabilities_also_when_jobs_start_alike(engines, shapes):
    jobs, before = [], job([600]).tokens
    for index, (shared, cuts, insert) in enumerate(shapes):
        before = [*before[:shared], *job([300], key=str(index)).tokens]
        jobs.append(Job(str(index), before, cuts, logprob_stages(insert, (5, 127, 9))))
    ours, theirs = ({done.key: weights for done, weights in engine.logprobs(jobs)} for engine in engines)
    for one in jobs:
        assert torch.tensor(ours[one.key]).shape == (len(one.cuts), 3)
        assert torch.allclose(torch.tensor(ours[one.key]), torch.tensor(theirs[one.key]), atol=1e-3)


def test_the_example_stages_end_in_every_way(engines):
    made = completions(engines[0], [job(list(range(5, 400, 4)))])["job"]
    assert {len(free) for free, _ in made} >= {0, 2, 12}
    assert any(forced is None for _, forced in made)
    assert any(forced and forced[-1] > 115 for _, forced in made)
    assert not STOPS & {token for stages in made for written in stages for token in written or ()}


def test_a_forced_answer_follows_the_continuation_without_its_stop_token(engines):
    trunk, _ = engines
    whole = job(list(range(10, 200, 10)))
    for cut, (free, forced) in zip(whole.cuts, completions(trunk, [whole])["job"], strict=True):
        if forced is not None:
            tokens = [*whole.tokens[:cut], *free]
            assert completions(trunk, [Job("alone", tokens, [len(tokens)], [FORCED])]) == {"alone": [[forced]]}


def test_bfloat16_mostly_agrees_with_generate_on_the_first_token():
    trunk, plain = both(tiny_model().to(torch.bfloat16), replace(SPEC, precision="bfloat16"))
    jobs = [job(list(range(10, 410, 10)), [Stage(1, insert=(20, 21))])]
    ours, theirs = completions(trunk, jobs)["job"], completions(plain, jobs)["job"]
    assert sum(a == b for a, b in zip(ours, theirs, strict=True)) >= 34


@pytest.fixture
def steps(monkeypatch):
    """For each batch: its tokens, its branches, and the slots that the cache has."""
    seen, forward = [], Decoder.forward

    def watched(self, batch, cache):
        seen.append((len(batch.tokens), len(batch.reads.branches), cache.layers[0].shape[1]))
        return forward(self, batch, cache)

    monkeypatch.setattr(Decoder, "forward", watched)
    return seen


def with_room(tokens):
    return both(tiny_model(), replace(SPEC, cache_bytes=tokens * 512))[0]


@pytest.mark.slow
def test_caches_stay_within_the_budget_and_results_do_not_change(engines, steps):
    jobs = [job(list(range(3, 500, 3)), key=str(index)) for index in range(6)]
    made = completions(with_room(700), jobs)
    assert 350 < max(slots for _, _, slots in steps) <= 700
    assert made == completions(engines[0], jobs)


def test_the_cache_grows_with_what_is_written_and_not_with_what_may_be(steps):
    short = Stage(1000, finished=lambda written: len(written) == 20)
    completions(with_room(4000), [job([10], [short], str(index)) for index in range(12)])
    assert max(branches for _, branches, _ in steps) == 12
    assert max(slots for _, _, slots in steps) <= 2 * 12 * (10 + 32)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 40), st.integers(1, 3)), min_size=1, max_size=5))
@pytest.mark.slow
def test_branches_that_outgrow_the_cache_take_turns_and_write_the_same(engines, shapes):
    jobs, before = [], job([40]).tokens
    for index, (shared, cut, count) in enumerate(shapes):
        before = [*before[:shared], *job([40], key=str(index)).tokens]
        jobs.append(Job(str(index), before, [cut] * count, [Stage(70, sampling=Sampling(1.0)), FORCED]))
    expected, sizes, grow = completions(engines[0], jobs), [0], Cache._grow
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("legibench.models.engines.trunk.HEADROOM", 0)
        patch.setitem(CHUNK, DEVICE, 16)
        patch.setattr(Cache, "_grow", lambda cache, size: (sizes.append(size), grow(cache, size)))
        assert completions(with_room(130), jobs) == expected
    assert max(sizes) <= 130


def test_a_start_in_common_with_the_job_before_is_run_once(engines, steps):
    first = job([300], [Stage(1, insert=(20,))])
    jobs = [first, replace(first, key="same"), replace(first, key="fork", tokens=[*first.tokens[:200], *[5] * 100])]
    made = completions(engines[0], jobs)
    assert sum(tokens for tokens, _, _ in steps) == 300 + 100 + 3
    assert made == completions(engines[1], jobs)


def test_a_stage_with_nothing_to_insert_goes_on_after_a_stop_token(engines):
    jobs = [job(list(range(5, 60, 5)), [Stage(12, stop_tokens=STOPS), Stage(3)])]
    assert completions(engines[0], jobs) == completions(engines[1], jobs)


def test_a_job_larger_than_the_budget_still_runs(engines):
    jobs = [job([10, 20, 500]), job([400], key="next")]
    assert completions(both(tiny_model(), replace(SPEC, cache_bytes=1))[0], jobs) == completions(engines[0], jobs)


def test_jobs_are_drawn_only_as_they_are_needed(engines, monkeypatch):
    monkeypatch.setattr("legibench.models.engines.trunk.MAX_BRANCHES", 4)
    endless = (job([5, 9], key=str(index)) for index in range(10**9))
    next(engines[0].run(endless))
    assert int(next(endless).key) < 10


@pytest.mark.parametrize("cuts", [[], [0], [9, 3], [1020]])
def test_a_job_that_cannot_run_is_refused(engines, cuts):
    for engine in engines:
        with pytest.raises(ValueError, match="job bad"):
            list(engine.run([Job("bad", [20] * 1020, cuts, [FORCED])]))


@pytest.mark.slow
def test_longrope_factors_follow_the_context_and_not_the_prefix(tmp_path):
    tiny_model("phi3", **longrope()).save_pretrained(tmp_path / "both")
    only_long = longrope()
    only_long["rope_parameters"]["short_factor"] = only_long["rope_parameters"]["long_factor"]
    jobs = [job([300, 900], [Stage(10)])]

    def written(context):
        return completions(open_engine("torch", ModelSpec(tmp_path / "both", "float32", context)), jobs)

    assert written(4096) == completions(TransformersEngine(tiny_model("phi3", **longrope()), SPEC), jobs)
    assert written(4097) == completions(TransformersEngine(tiny_model("phi3", **only_long), SPEC), jobs)
    assert written(4096) != written(4097)


def test_another_architecture_falls_back_to_generate(tmp_path):
    tiny_model("mistral", sliding_window=16).save_pretrained(tmp_path)
    engine = open_engine("torch", replace(SPEC, folder=tmp_path))
    assert engine.info.name == "torch-generate"
    assert len(completions(engine, [job([30], [Stage(4)])])["job"][0][0]) == 4


def test_missing_weights_are_an_error_and_not_random_numbers(tmp_path):
    tiny_model().save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace('"num_hidden_layers": 2', '"num_hidden_layers": 3'))
    with pytest.raises(LegibenchError, match="lack the weights"):
        open_engine("torch", replace(SPEC, folder=tmp_path))


def test_a_model_is_loaded_without_kernels_from_the_hub(tmp_path):
    tiny_model().save_pretrained(tmp_path)
    assert not load_model(replace(SPEC, folder=tmp_path)).use_kernels


def test_sampling_depends_on_the_seed_and_not_on_the_batch(engines):
    trunk, plain = engines
    drawn = job([20, 20], [Stage(12, sampling=Sampling(1.0, top_p=0.9, seed=1))])
    alone = completions(trunk, [drawn])["job"]
    assert alone[0] != alone[1]
    assert completions(trunk, [job([50], key="other"), drawn])["job"] == alone == completions(plain, [drawn])["job"]
    reseeded = replace(drawn, stages=[Stage(12, sampling=Sampling(1.0, top_p=0.9, seed=2))])
    assert completions(trunk, [reseeded])["job"] != alone


@pytest.mark.slow
def test_a_step_has_as_many_operations_and_waits_for_many_traces_as_for_few():
    counts = [step_counts(traces) for traces in (2, 5, 40)]
    assert counts[0] == counts[1] == counts[2]
    assert counts[0]["waits"] == 1
