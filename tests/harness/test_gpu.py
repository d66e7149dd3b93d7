"""Training and scoring on a GPU: on a stand-in everywhere, and on CUDA where there is one."""

from functools import partial

import pytest
import torch
from conftest import ON_BOARDS, SMALL
from stand_in import CUDA, StandIn

import commbench
from commbench.core.devices import seeded
from commbench.core.recipe import Plan
from commbench.core.weights import read_weights
from commbench.harness.discovery import find_codec
from commbench.harness.ends import Ends
from commbench.harness.loading import Loader
from commbench.harness.training.checkpoints import Budget
from commbench.harness.training.compilation import Compilation
from commbench.harness.training.steps import Stepper

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
IMAGE_CODECS = ["adjscc-parallel", "adjscc-serial", "djscc-alamouti", "djscc-mmse", "djscc-vit", "snrformer"]
NETWORKS = [*IMAGE_CODECS, "convcsinet", "crnet", "csinet", "eigen-transformer", "shufflecsinet", "transnet", "vqvae"]


@pytest.fixture
def loader_of(image_task):
    def load(name):
        env = next(iter(find_codec(name).recipe.envs))
        small = {"train_samples": 10, "slots": 4} if env == "csi-schedule" else SMALL
        return Loader(name, image_task() if env.startswith("rayleigh") else commbench.load_task(env, settings=small))

    return load


@pytest.mark.parametrize("name", ON_BOARDS)
def test_no_shipped_codec_leaves_a_tensor_on_the_wrong_device(name, loader_of):
    loader = loader_of(name)
    point = loader.ready([])[-1]
    codec, batch = loader.load(point), loader.task.batch("validation", torch.arange(2))
    expected = Ends(loader.task, codec, torch.device("cpu")).measure(batch, point, ranking_only=True)
    with StandIn() as gpu:
        found = Ends(loader.task, codec, CUDA).measure(batch, point, ranking_only=True)
    assert not gpu.faults
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_training_step_never_waits_for_the_gpu(name, loader_of):
    loader = loader_of(name)
    loader.plan = Plan(batch_size=4, optimizer="muon", options=loader.plan.options)
    codec = loader.untrained(loader.supported([])[-1], loader.plan.options)
    with StandIn() as gpu:
        stepper = Stepper(loader, codec.to(CUDA), Compilation(codec, loader.plan, Budget(2), CUDA), CUDA)
        stepper.step(0, 0.5)
        assert gpu.waits  # The first loss is read.
        gpu.waits.clear()
        stepper.step(1, 0.5)
    assert (gpu.faults, gpu.waits) == ({}, {})


def test_training_links_have_the_distribution_of_sionnas(image_task):
    task = image_task(receiver_error_db=10)
    ours, sionnas = task.training_batch(2_000), vars(task.draw_state(2_000, seed=0))
    for name, part in sionnas.items():
        for moment in (lambda x: x.real.mean(), lambda x: x.abs().square().mean(), lambda x: x.abs().pow(4).mean()):
            assert float(moment(ours[name])) == pytest.approx(float(moment(part)), rel=0.1, abs=0.03), name


@pytest.mark.parametrize("name", IMAGE_CODECS)
def test_each_part_that_a_recipe_compiles_is_one_graph_with_all_its_weights(name, loader_of, monkeypatch):
    graphs, original, cpu = [], torch.compile, torch.device("cpu")

    def backend(graph, inputs):
        graphs.append(inputs)
        return graph

    loader = loader_of(name)
    codec = loader.untrained(loader.supported([])[-1], loader.plan.options)
    loss = next(loader.task.losses(codec, 2, 0, cpu))
    with seeded(0):
        expected = loss()
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(original, backend=backend))
    Compilation(codec, loader.plan.model_copy(update={"compile_on_cpu": True}), Budget(2_000), cpu)
    with seeded(0):
        torch.testing.assert_close(loss(), expected)
    assert 1 < len(graphs) <= len(loader.plan.compile)
    sizes = [len(list(codec.get_submodule(part).parameters())) for part in loader.plan.compile]
    assert min(map(len, graphs)) > min(sizes)


def test_a_compile_that_fails_falls_back_and_says_so(small_cdl, monkeypatch, capsys):
    def broken(graph, inputs):
        raise RuntimeError("no compiler")

    small_cdl.draw(1)  # Sionna compiles as it is imported.
    original = torch.compile
    monkeypatch.setattr(torch, "compile", partial(original, backend=broken))
    loader = Loader("transnet", small_cdl)
    loader.plan, codec = Plan(compile=("encoder.1",), compile_on_cpu=True), loader.untrained(36, {})
    before, cpu = codec.decoder[0].weight.clone(), torch.device("cpu")
    Stepper(loader, codec, Compilation(codec, loader.plan, Budget(2_000), cpu), cpu).step(0, 0.5)
    assert "without torch.compile" in capsys.readouterr().err and not torch.equal(before, codec.decoder[0].weight)


@cuda
@pytest.mark.parametrize("name", ON_BOARDS)
def test_scores_on_cuda_equal_the_cpus(name, loader_of):
    task = loader_of(name).task
    first, second = (commbench.evaluate(name, task, samples=16, device=device) for device in ("cpu", "cuda"))
    for one, other in zip(first.points, second.points, strict=True):
        assert one[first.ranked_by] == pytest.approx(other[first.ranked_by], abs=5 * first.ranking_metric.tolerance)


@cuda
@pytest.mark.parametrize("name", ["eigen-transformer", "etype2", "klt", "klt-tree", "mixture-tree", "vqvae"])
@pytest.mark.parametrize(("there", "back"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_payload_from_one_device_decodes_on_the_other(name, there, back, loader_of):
    task = loader_of(name).task
    sender, receiver = (commbench.load_codec(name, task, device=device) for device in (there, back))
    with torch.no_grad():
        payload = sender.encode(task.draw(8).to(there))
        error = commbench.nn.relative_error(sender.decode(payload).cpu(), receiver.decode(payload.to(back)).cpu())
    assert error.max() < 1e-4


@cuda
def test_a_run_on_cuda_resumes(small_cdl, tmp_path):
    for steps in (4, 8):
        commbench.train("csinet", small_cdl, tmp_path, bits=36, steps=steps, resume=True, device="cuda")
    training = read_weights(tmp_path / "36-bits.safetensors")[1].training
    assert (training.steps, training.device) == (8, torch.cuda.get_device_name())


def losses_on_cuda(loader, cuda_graph, loss=None):
    """Of eight steps, at a rate that changes."""
    loader.plan = loader.plan.model_copy(update={"batch_size": 16, "cuda_graph": cuda_graph, "bfloat16": False})
    with seeded(0, CUDA):
        codec = loader.untrained(loader.supported([])[-1], loader.plan.options).to(CUDA)
        if loss:
            codec.loss = partial(loss, codec.loss)
        stepper = Stepper(loader, codec, Compilation(codec, loader.plan, Budget(8), CUDA), CUDA)
        for step in range(8):
            stepper.step(step, 0.95 - step**2 / 100)
    return torch.stack(stepper._losses)


@cuda
@pytest.mark.parametrize("name", NETWORKS)
def test_a_replayed_step_trains_as_a_plain_one(name, loader_of, capsys, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    loader = loader_of(name)
    torch.testing.assert_close(losses_on_cuda(loader, True), losses_on_cuda(loader, False), rtol=0.03, atol=0.003)
    assert len(replays) == 5 and "without" not in capsys.readouterr().err


@cuda
@pytest.mark.parametrize(("name", "tx", "rx"), [("djscc-mmse", 3, 2), ("djscc-mmse", 4, 4), ("adjscc-serial", 4, 4)])
def test_larger_links_train_on_cuda(name, tx, rx, image_task):
    loader = Loader(name, image_task(num_tx=tx, num_rx=rx))
    torch.testing.assert_close(losses_on_cuda(loader, True), losses_on_cuda(loader, False), rtol=0.03, atol=0.003)


@cuda
@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda own, images, link: own(images, link) * images.max().item(), "waits for the GPU"),
        (lambda own, images, link: own(images, link) * float(torch.rand(())), "random numbers on the CPU"),
    ],
)
def test_a_step_that_cannot_be_replayed_runs_plainly_and_says_why(loss, cause, loader_of, capsys):
    found, expected = (losses_on_cuda(loader_of("djscc-vit"), graph, loss) for graph in (True, False))
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0.003)
    assert cause in capsys.readouterr().err
