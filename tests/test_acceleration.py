"""The start-up proof, as far as a CPU can run it. Only the CUDA graph needs a GPU."""

import pytest
import torch
from support import TINY
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from toy import ACTORS, finish, new_learner

from tdjepa_ray.compute.process import one_thread
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.errors import TdjepaError
from tdjepa_ray.methods import BUILT_IN, method_class
from tdjepa_ray.training.acceleration import accelerate, compiling_pays


@pytest.fixture
def update():
    torch.compiler.reset()
    return new_learner("td-jepa", TINY | {"whiten_goal_z": True}).update


def assert_same(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def test_the_proof_restores_all_state_and_the_compiled_step_is_the_eager_one(update):
    start = update.state()
    update()
    eager = update.state()
    update.restore(start)
    step = accelerate(update, bf16=False, compiled=True, backend="aot_eager")
    assert_same(update.state(), start)
    step()
    torch.testing.assert_close(update.state(), eager)


def test_a_process_compiles_each_shape_once_and_any_number_of_them():
    torch.compiler.reset()
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    with torch._dynamo.config.patch(recompile_limit=1):
        for settings in ({}, {"seed": 1, "discount": 0.9, "ortho_weight": 3.0}, {"batch_size": 8}):
            accelerate(new_learner("fb", TINY | settings).update, False, True, backend)
    assert len(graphs) == 2


@pytest.mark.parametrize("method", ["td-jepa", "fb", "hilp"])
@pytest.mark.parametrize("actor", ACTORS.values(), ids=ACTORS)
def test_the_whole_update_is_the_same_operations_each_time_on_state_that_stays_in_place(method, actor):
    """What a CUDA graph needs, since it replays one call's kernels with that call's shapes and numbers."""
    update, calls = new_learner(method, TINY | actor).update, []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if operation.namespace == "aten":
                calls[-1].append((operation, tree_map_only(torch.Tensor, lambda x: x.shape, (args, kwargs))))
            return operation(*args, **kwargs or {})

    def addresses():
        return [value.data_ptr() for value in update._tensors().values()]

    update()
    before = addresses()
    for _ in range(2):
        calls.append([])
        with Recorder():
            update()
    assert len(calls[0]) > 100
    assert [call[0] for call in calls[0]] == [call[0] for call in calls[1]]
    assert [call[1][0] for call in calls[0]] == [call[1][0] for call in calls[1]]
    assert addresses() == before


def wrong_loss(outputs):
    return [output * 1.5 for output in outputs]


def wrong_gradient(outputs):
    return [2 * output - output.detach() for output in outputs]


@pytest.mark.parametrize(("fault", "message"), [(wrong_loss, "td is .* instead of"), (wrong_gradient, "gradient of")])
def test_a_miscompiled_step_is_refused(update, fault, message):
    start = update.state()
    with pytest.raises(TdjepaError, match=f"{message}.*compile=false"):
        accelerate(update, False, True, backend=lambda graph, inputs: lambda *args: fault(graph(*args)))
    assert_same(update.state(), start)


def test_a_loss_that_cannot_be_traced_is_refused(update):
    losses = update.agent.losses
    update.agent.losses = lambda batch: losses(batch) if batch["action"].sum() > -99 else None
    with pytest.raises(TdjepaError, match=r"cannot run here.*compile=false"):
        accelerate(update, False, True, backend="eager")


def test_the_actor_loss_computes_no_weight_gradient_outside_the_actor(update):
    agent, terms = update.agent, update.agent.policy.terms
    seen = {}
    agent.policy.terms = lambda *args: seen.update(terms(*args)) or seen
    agent.losses(update.draw())
    seen["q"].value.backward()
    assert {name.partition(".")[0] for name, weight in agent.named_parameters() if weight.grad is not None} == {"actor"}


@pytest.mark.slow
def test_inductor_with_bf16_passes_the_proof_and_trains():
    torch.compiler.reset()
    settings = TINY | {"steps": 200, "compile": True, "precision": "bf16", "whiten_goal_z": True}
    losses = [report.metrics["td"] for report in finish(new_learner("td-jepa", settings)) if report.metrics]
    eager = finish(new_learner("td-jepa", settings | {"compile": False, "precision": "float32"}))
    assert losses == pytest.approx([report.metrics["td"] for report in eager if report.metrics], rel=0.15)


@pytest.mark.parametrize(
    ("preset", "pixels", "pays"),
    [("small", False, False), ("small", True, False), ("paper", False, True), ("paper", True, True)],
)
def test_only_a_long_run_is_worth_compiling(preset, pixels, pays):
    resolve, situation = method_class("td-jepa").resolve, Situation(preset, pixels=pixels)
    assert compiling_pays(resolve(situation, {})) == pays
    assert not compiling_pays(resolve(situation, {"steps": 1000}))


@pytest.mark.gpu
@pytest.mark.parametrize("inputs", [{}, ACTORS["pixels"]], ids=["states", "pixels"])
@pytest.mark.parametrize("method", BUILT_IN)
def test_every_method_passes_the_proof_as_a_cuda_graph_and_trains_with_fast(method, inputs):
    learner = new_learner(method, inputs | {"steps": 20, "log_every": 10}, device="cuda", preset="fast")
    assert isinstance(learner.run_update.__self__, torch.cuda.CUDAGraph)
    first, second = (report.metrics["loss"] for report in finish(learner) if report.metrics)
    assert first != second


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, {"compile": True}, ACTORS["pixels"], {"memory": 20_000}])
@pytest.mark.parametrize("host", [False, True])
def test_a_cuda_graph_draws_fresh_batches_and_resumes(settings, host):
    torch.compiler.reset()
    settings = TINY | settings | {"steps": 40, "checkpoint_every": 20}
    whole = finish(new_learner("td-jepa", settings, host=host, device="cuda"))
    [middle] = [report.checkpoint for report in whole if report.step == 20]
    resumed = finish(new_learner("td-jepa", settings, middle, host=host, device="cuda"))
    losses = [report.metrics["td"] for report in whole if report.metrics]
    assert len(set(losses)) == 4
    assert [report.metrics["td"] for report in resumed if report.metrics] == pytest.approx(losses[2:], rel=1e-2)


@pytest.mark.parametrize("shape", [(40, 33), (512, 512), (2, 256, 1024)])
def test_float32_matmuls_on_a_cpu_keep_every_bit_and_torch_is_left_as_it_was(shape):
    values, before = torch.randn(shape), torch.backends.mkldnn.matmul.fp32_precision
    with one_thread(learns=True):
        assert torch.equal(values @ torch.eye(shape[-1]).repeat(*shape[:-2], 1, 1), values)
    assert torch.backends.mkldnn.matmul.fp32_precision == before
