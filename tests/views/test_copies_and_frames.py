"""Deep copies, rgb_array frames, and the stable-baselines3 calls that request them."""

import copy
import sys
import threading

import gymnasium
import numpy as np
import pytest
import torch
from conftest import ROOT
from gymnasium.vector import AutoresetMode
from matplotlib.figure import Figure
from PIL import Image
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import commbench
from commbench.gym.plotting import draw_comparison
from commbench.gym.sampling import SampleStream
from commbench.gym.sb3 import SB3VecEnv
from commbench.tasks.csi.plotting import compute_power_map

KINDS = ["channel", "image", "fusion", "temporal", "schedule"]
FRAME_SHAPE = (384, 640, 3)


class MeanCodec(commbench.FusionCodec):
    """Decodes every value as the mean of the payload's bits. It holds a lock, which `copy.deepcopy` refuses."""

    def __init__(self, spec, bits):
        super().__init__(spec, bits)
        self.lock = threading.Lock()

    def decode(self, payload):
        return self.spec.split(payload.float().mean(1, keepdim=True).expand(-1, sum(self.spec.sizes)))


class RunningSumCodec(commbench.TemporalCodec):
    """Each end's output depends on every earlier report."""

    def encode(self, h, state):
        total = h.real.flatten(1)[:, : self.bits] + (0 if state is None else state)
        return total > 0, total

    def decode(self, payload, received, state):
        total = payload[:, :32].float() - 0.4 + (0 if state is None else state)
        return total[:, None, :, None].expand(-1, *self.spec.shape).to(torch.complex64), total


@pytest.fixture(scope="module")
def configurations(small_cdl, image_task, tmp_path_factory):
    """The id and the arguments of a small environment of each kind."""
    path = tmp_path_factory.mktemp("fusion") / "sensors.npz"
    random = np.random.default_rng(0)
    np.savez(path, camera=random.random((40, 3, 8, 8)), radar=random.random((40, 6)))
    fusion = commbench.load_task("mnist-svhn-10k", data=path)
    temporal = commbench.load_task("uma-temporal-32x4", settings={"train_samples": 4, "reports": 3})
    schedule = commbench.load_task("csi-schedule", settings={"train_samples": 10, "slots": 4})
    return {
        "channel": ("commbench/cdl-8x2-v0", {"env": small_cdl, "codec": "klt", "bits": 36}),
        "image": ("commbench/rayleigh-2x2-v0", {"env": image_task()}),
        "fusion": ("commbench/mnist-svhn-10k-v0", {"env": fusion, "codec": MeanCodec, "bits": 8}),
        "temporal": ("commbench/uma-temporal-32x4-v0", {"env": temporal, "codec": RunningSumCodec, "bits": 32}),
        "schedule": ("commbench/csi-schedule-v0", {"env": schedule}),
    }


@pytest.fixture
def make_env(configurations):
    def make(kind, num_envs=None, **options):
        env_id, arguments = configurations[kind]
        if num_envs:
            return gymnasium.make_vec(env_id, num_envs, **arguments, **options)
        return gymnasium.make(env_id, **arguments, **options)

    return make


def run_actions(env, actions):
    results = []
    for action in actions:
        result = env.step(action)
        results.append(result[:4])
        if result[2] is True:  # A vector environment resets itself.
            results.append(env.reset())
    return results


def draw_state(env, row=0):
    """Draw the state behind a frame on a new figure, and return its axes."""
    figure = Figure()
    env.unwrapped.episodes.draw_frame(figure, env.unwrapped._renderer._states[row])
    return figure.axes


@pytest.mark.parametrize("num_envs", [None, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_deepcopy_has_the_same_future_and_is_independent(make_env, kind, num_envs):
    env = make_env(kind, num_envs)
    env.reset(seed=3)
    first_action, *actions = (env.action_space.sample() for _ in range(7))
    run_actions(env, [first_action])
    duplicate = copy.deepcopy(env)
    expected = run_actions(env, actions)
    np.testing.assert_equal(run_actions(duplicate, actions), expected)


def test_deepcopy_shares_the_task_and_not_the_codec(make_env):
    env = make_env("fusion").unwrapped
    duplicate = copy.deepcopy(env)
    assert duplicate.task is env.task
    assert duplicate.codec is duplicate.episodes.codec is not env.codec


def test_deepcopy_of_an_agent_keeps_the_encoder_state(make_env):
    env = make_env("temporal")
    agent = commbench.CodecAgent(env)
    observation = env.step(agent(env.reset(seed=0)[0]))[0]
    duplicate = copy.deepcopy(agent)
    np.testing.assert_array_equal(agent(observation), duplicate(observation))


def test_shuffled_stream_visits_each_sample_once_per_epoch():
    stream = SampleStream(120, True, np.random.default_rng(0), 0)
    first, second = stream.take(240).view(2, 120).tolist()
    assert sorted(first) == sorted(second) == list(range(120))
    assert first != second


@pytest.mark.parametrize("kind", KINDS)
def test_ppo_trains_on_make_vec_env_and_renders(configurations, kind):
    env_id, arguments = configurations[kind]
    envs = make_vec_env(env_id, seed=0, env_kwargs=arguments)
    policy = "MultiInputPolicy" if isinstance(envs.observation_space, gymnasium.spaces.Dict) else "MlpPolicy"
    assert PPO(policy, envs, n_steps=4, batch_size=4, n_epochs=1).learn(4).num_timesteps == 4
    frame = envs.render()
    assert (frame.shape, frame.dtype) == (FRAME_SHAPE, np.uint8)


def test_ppo_takes_an_environment_id():
    assert PPO("MlpPolicy", "commbench/uma-32x4-v1", n_steps=4, batch_size=4).env.render_mode == "rgb_array"


def test_task_without_draw_frame_renders_curves_under_make_vec_env(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/gauss_markov")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    from markov_task.schema import MarkovEnvironment
    from markov_task.task import MarkovCodec, MarkovTask
    from markov_task.view import MarkovEnv

    class SignCodec(MarkovCodec):
        def decode(self, payload):
            return payload * 2.0 - 1

    sizes = dict.fromkeys(["train_samples", "validation_samples", "test_samples"], 4)
    labels = {"id": "markov", "standard": False, "base": "markov", "arguments": ()}
    task = MarkovTask(MarkovEnvironment(task="gauss-markov", bits=4, length=4, correlation=0.5, **sizes, **labels))
    spec = gymnasium.envs.registration.EnvSpec("markov-v0", MarkovEnv, kwargs={"env": task, "codec": SignCodec})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    envs = make_vec_env(spec.id)
    observations = envs.reset()
    envs.step(np.array([[1, 0, 0, 1]]))
    source_axes, reconstruction_axes = draw_state(envs.envs[0])
    np.testing.assert_array_equal(source_axes.lines[0].get_ydata(), observations[0])
    assert reconstruction_axes.lines[0].get_ydata().tolist() == [1, -1, -1, 1]
    assert envs.render().shape == FRAME_SHAPE


def test_frame_has_the_source_color_on_the_left_and_the_reconstruction_on_the_right(tmp_path):
    class BlueCodec(commbench.ImageCodec):
        def decode(self, received, state):
            return torch.tensor([0.0, 0.0, 1.0])[:, None, None].expand(len(received), 3, 32, 32)

    Image.new("RGB", (32, 32), "red").save(tmp_path / "red.png")
    task = commbench.load_task("rayleigh-2x2", data=tmp_path)
    env = commbench.MIMOImageTxEnv(task, BlueCodec, split="test", render_mode="rgb_array")
    env.reset(seed=0)
    assert env.render()[200, [160, 480]].tolist() == [[255, 0, 0], [255, 255, 255]]
    env.step(env.action_space.sample())
    assert env.render()[200, [160, 480]].tolist() == [[255, 0, 0], [0, 0, 255]]


def test_only_a_seeded_reset_clears_the_frame(make_env):
    env = make_env("channel", render_mode="rgb_array")
    env.reset(seed=0)
    initial_frame = env.render()
    env.step(env.action_space.sample())
    step_frame = env.render()
    assert (step_frame != initial_frame).any()
    env.reset()
    np.testing.assert_array_equal(env.render(), step_frame)
    env.reset(seed=0)
    np.testing.assert_array_equal(env.render(), initial_frame)


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_vector_frame_equals_the_single_frame_after_an_autoreset(make_env, mode):
    envs = make_env("schedule", 2, render_mode="rgb_array", autoreset_mode=mode)
    env = make_env("schedule", render_mode="rgb_array")
    envs.reset(seed=[4, 9])
    env.reset(seed=9)
    for action in (1, 0, 2, 0):
        envs.step(np.array([0, action]))
        env.step(action)
    if mode == AutoresetMode.NEXT_STEP:
        envs.step(np.array([1, 1]))
    np.testing.assert_array_equal(envs.render()[1], env.render())


def test_schedule_frame_plots_each_slots_rate_and_bits(make_env):
    env = make_env("schedule", render_mode="rgb_array")
    env.reset(seed=0)
    infos = [env.step(action)[4] for action in (0, 2)]
    rate_axes, bits_axes = draw_state(env)
    for line, name in zip(rate_axes.lines, ("spectral_efficiency_perfect", "spectral_efficiency"), strict=True):
        np.testing.assert_array_equal(line.get_ydata(), [info[name] for info in infos] + [np.nan] * 2)
    assert [bar.get_height() for bar in bits_axes.patches] == [0, env.unwrapped.task.spec.report_bits[1], 0, 0]


def test_temporal_frame_shows_the_report_that_was_sent(make_env):
    env = make_env("temporal", render_mode="rgb_array")
    env.reset(seed=0)
    second_report = env.step(env.action_space.sample())[0]["h"]
    env.step(env.action_space.sample())
    np.testing.assert_array_equal(torch.view_as_real(env.unwrapped._renderer._states[0]["source"]), second_report)


def test_power_map_of_one_path_has_one_peak():
    column_phases = torch.exp(2j * torch.pi * 3 * torch.arange(4) / 4)
    subcarrier_phases = torch.exp(-2j * torch.pi * 2 * torch.arange(16) / 16)
    h = (column_phases[:, None] * subcarrier_phases)[None]
    expected = torch.zeros(4, 8)
    expected[3, 4 + 2] = 4 * 16
    torch.testing.assert_close(compute_power_map(h, commbench.CSISpec((1, 4, 16), 8, (1, 4, 1))), expected)


def test_reconstruction_is_drawn_on_the_scale_of_its_source():
    figure = Figure()
    source = torch.tensor([[-2.0, 0.0], [1.0, 5.0]])
    draw_comparison(figure, {"": source}, {"": source / 10})
    assert [axes.images[0].get_clim() for axes in figure.axes] == [(-2, 5), (-2, 5)]


def test_sb3_adapter_returns_a_frame_for_each_environment(make_env):
    envs = SB3VecEnv(make_env("channel", 2, render_mode="rgb_array"))
    envs.reset()
    assert [frame.shape for frame in envs.get_images()] == [FRAME_SHAPE] * 2


def test_unknown_render_mode_is_refused(small_cdl):
    with pytest.raises(commbench.CommbenchError, match=r"'ansi'\. It must be 'rgb_array'"):
        commbench.CSIFeedbackEnv(small_cdl, "klt", render_mode="ansi")


def test_render_before_reset_is_refused(make_env):
    with pytest.raises(commbench.CommbenchError, match="reset"):
        make_env("channel", 1, render_mode="rgb_array").render()
