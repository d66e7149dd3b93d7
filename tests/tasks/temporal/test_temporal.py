"""Feedback with memory: the channel over time, the rules, losses, files and the Gymnasium view."""

import gymnasium
import numpy as np
import pandas
import pytest
import scipy.special
import torch
from commbench_studies import temporal as study
from gymnasium.utils.env_checker import check_env

import commbench
from commbench.leaderboard.store import board_records
from commbench.nn import pack_floats, squared_cosine, unpack_floats
from commbench.phy.paths import draw_moving_users, scenario, topology
from commbench.phy.seeding import seeded_sionna
from commbench.tasks.temporal.task import report_sgcs

ENV = "uma-temporal-32x4"
ID, WHOLE = f"commbench/{ENV}-v0", 32 * 13 * 64


def load(**settings):
    return commbench.load_task(ENV, settings=settings)


def test_the_slots_equal_sionnas_own_time_evolution():
    link = load(bs_elements_per_port=1, bs_port_zenith_deg=90, bs_columns=2, indoor_share=0.5).environment.downlink
    gains, _, _ = draw_moving_users(link, (0, 5e-3), 8, seed=3)
    with seeded_sionna(3):
        (model := scenario(link)).set_topology(*topology(link, 8))
        expected = model(84, 14e3)[0][:, 0, :, 0].unflatten(4, (6, 14))[..., ::5, :].mean(5).movedim(4, 1)
    assert (gains - expected).abs().square().sum() < 1e-3 * expected.abs().square().sum()


def test_the_channel_decorrelates_at_each_users_doppler():
    gains, _, indoor = draw_moving_users(load().environment.downlink, (0, 5e-3, 40e-3), 400, seed=0)
    gains = gains.flatten(2) / gains[:, :1].flatten(2).norm(dim=2, keepdim=True)
    for users, slot, kmh_ms in ((indoor, 2, 3 * 40), (~indoor, 1, 30 * 5)):
        found, turn = (
            (gains[users, 0].conj() * gains[users, slot]).sum(1).real.mean(),
            2 * np.pi * kmh_ms / 3_600 / 0.15,
        )
        assert scipy.special.j0(1.1 * turn) < found < scipy.special.j0(0.87 * turn)


def test_the_exact_vectors_age_as_in_an_independent_run():
    """The figures are from plain Sionna with 128 elements. Those for 600 users outdoors are good to about 0.02."""
    batch = load().batch("test", torch.arange(1_000))
    for users, expected, margin in (
        (batch["indoor"], [0.995, 0.981, 0.936], 0.008),
        (~batch["indoor"], [0.749, 0.633, 0.513], 0.035),
    ):
        h = batch["source"][users]
        assert [float(squared_cosine(h[:, n:], h[:, :-n], 2).mean()) for n in (1, 2, 4)] == pytest.approx(
            expected, abs=margin
        )


class Exact(commbench.CSICodec):
    def encode(self, h):
        return pack_floats(torch.view_as_real(h))

    def decode(self, payload):
        return torch.view_as_complex(unpack_floats(payload).view(-1, *self.spec.shape, 2))


class Late(commbench.TemporalCodec):
    """Each end holds its report back for one step."""

    def encode(self, h, state):
        return Exact.encode(self, h if state is None else state), h

    def decode(self, payload, received, state):
        h = Exact.decode(self, payload)
        return h if state is None else state, h


def reconstruction(task, codec, bits, count=6):
    batch = task.at_point(task.batch("test", torch.arange(count)), bits)
    with torch.no_grad():
        return batch, task.receive(codec, task.send(codec, batch)[0])


def test_each_end_has_its_own_state():
    batch, h = reconstruction(task := load(), Late(task.spec, WHOLE), WHOLE)
    assert torch.equal(h[:, 2:], batch["source"][:, :-2])


def test_a_lost_report_repeats_the_last_and_the_same_are_lost_for_everyone():
    task = load(report_loss=0.3)
    batch, h = reconstruction(task, Exact(task.spec_for(Exact), WHOLE), WHOLE, 50)
    received = batch["received"]
    assert float(received.float().mean()) == pytest.approx(0.7, abs=0.05)
    assert torch.equal(h[received], batch["source"][received])
    assert torch.equal(h[:, 1:][~received[:, 1:]], h[:, :-1][~received[:, 1:]])
    assert not h[:, 0][~received[:, 0]].any()
    assert torch.equal(task.at_point(task.batch("test", torch.tensor([7])), 32)["received"][0], received[7])


class Counting(commbench.TemporalCodec):
    def encode(self, h, state):
        return h.real[:, 0, :, 0] > 0, None

    def decode(self, payload, received, state):
        return (1j + payload)[:, None, :, None].expand(-1, 1, 32, 13) * self.gain(payload, state), (state or 0) + 1

    def gain(self, payload, state):
        return 1 + (state or 0)


class KeepsStateBetweenEpisodes(Counting):
    def gain(self, payload, state):
        self.calls = getattr(self, "calls", 0) + 1
        return self.calls


class MixesUsers(Counting):
    def gain(self, payload, state):
        return 1 + payload.float().mean()


class SharesState(Counting):
    seen = [1.0]

    def encode(self, h, state):
        self.seen[0] = h.real[:, :, :1, :1].clone()
        return super().encode(h, state)

    def gain(self, payload, state):
        return self.seen[0]


class ForgetsItsState(Counting):
    def encode(self, h, state):
        return super().encode(h, state)[0]


@pytest.mark.parametrize(
    ("codec", "fault"),
    [
        (KeepsStateBetweenEpisodes, "Rule 3"),
        (MixesUsers, "depends on its batch"),
        (SharesState, "fresh process"),
        (ForgetsItsState, "must be a pair"),
    ],
)
def test_check_fails_a_leak_of_state(codec, fault):
    with pytest.raises(commbench.RuleViolation, match=fault):
        commbench.check(f"{__file__}:{codec.__name__}", load(reports=3), bits=32)


def test_check_passes_state_that_the_harness_holds():
    assert commbench.check(f"{__file__}:Counting", load(reports=3), bits=32) == [32]
    with pytest.raises(commbench.CommbenchError, match="CSICodec"):
        commbench.evaluate(Counting, "uma-32x4")


def test_our_codec_recovers_after_a_lost_report():
    task = load(report_loss=0.1)
    codec, batch = (
        commbench.load_codec("predictive-tree", task, 114),
        task.at_point(task.batch("test", torch.arange(8)), 114),
    )
    scores = []
    for lost in ([], [0, 5]):
        batch["received"][:] = True
        batch["received"][:, lost] = False
        with torch.no_grad():
            scores.append(report_sgcs(batch["source"], task.receive(codec, task.send(codec, batch)[0])).mean(0))
    assert scores[1][0] < 0.3 and 0.7 < scores[1][6] < scores[0][6]
    torch.testing.assert_close(scores[1][8:], scores[0][8:])


def test_memory_reaches_etype2_with_a_fifth_of_its_bits():
    ours = board_records(f"{ENV}-v0")["predictive-tree"].at(57).per_sample["sgcs"][:200]
    assert ours.mean() > commbench.evaluate("etype2", ENV, bits=284, samples=200).at(284).sgcs


def test_our_codec_fits_from_nothing_and_gains_from_memory(tmp_path):
    task = load(reports=4, indoor_share=1, train_samples=200, validation_samples=20)
    options = {
        "alone_from": None,
        "alone": {"class_bits": [2, 1, 1], "rounds": 2},
        "rounds": 1,
        "round_users": 100,
        "beam": 16,
    }
    weights = commbench.train("predictive-tree", task, tmp_path, options=options)
    point = commbench.evaluate("predictive-tree", task, weights=weights, bits=57, samples=20).at(57)
    assert point.sgcs_last > point.sgcs_first + 0.05 and "sgcs_outdoor" not in point.scores


def test_the_scaffold_trains(cli):
    assert cli("new", "mine", "--env", ENV).status == 0
    task = load(reports=3, train_samples=266, validation_samples=20)
    weights = commbench.train("mine/model.py:Mine", task, "run", steps=60)
    assert commbench.evaluate("mine/model.py:Mine", task, weights=weights, bits=114, samples=50).at(114).sgcs > 0.15


def test_a_file_of_sequences_scores_as_the_environment_does(tmp_path):
    h, path = load().dataset("test")[:12].numpy(), tmp_path / "own.npy"
    expected = commbench.evaluate("etype2", ENV, samples=12).at(114).per_sample["sgcs"]

    def scores(array, **reading):
        np.save(path, array)
        return commbench.evaluate("etype2", commbench.load_task(ENV, data=path, **reading)).at(114).per_sample["sgcs"]

    np.testing.assert_allclose(scores(1e-6 * h), expected, atol=1e-3)
    np.testing.assert_allclose(scores(h.T, axes="subband,tx,time,user"), expected, atol=1e-3)
    channels = h.conj()[:, :, None] * np.array([1, 2j, 0.5, -1])[:, None, None]
    np.testing.assert_allclose(scores(channels, axes="user,time,rx,tx,subband"), expected, atol=1e-3)
    h[3, 5] = 0
    np.testing.assert_allclose(scores(h), np.delete(expected, 3), atol=1e-3)
    with pytest.raises(commbench.CommbenchError, match="--set reports=4"):
        scores(h[:, :4])


@pytest.mark.parametrize("codec", ["predictive-tree", "etype2"])
def test_an_agents_mean_reward_is_what_evaluate_reports(codec):
    task = load(reports=5, report_loss=0.2)
    envs, rewards = gymnasium.make_vec(ID, 4, env=task, codec=codec, split="test"), []
    agent, (observations, _) = commbench.CodecAgent(envs), envs.reset(seed=0)
    for report in range(10):
        observations, reward, ended, _, _ = envs.step(agent.act(observations))
        assert ended.all() == (report % 5 == 4)
        rewards.append(reward)
    assert np.mean(rewards) == pytest.approx(
        commbench.evaluate(codec, task, bits=114, samples=8).at(114).sgcs, abs=1e-4
    )


def test_users_who_begin_at_different_times_keep_their_own_states():
    task = load(reports=4)
    check_env(gymnasium.make(ID, env=task, codec="etype2").unwrapped)
    envs = gymnasium.make_vec(ID, 2, env=task, codec=Late, bits=WHOLE, split="test")
    agent, (observations, _), rewards = commbench.CodecAgent(envs), envs.reset(seed=0), []
    for step in range(5):
        if step == 1:
            observations, _ = envs.reset(options={"reset_mask": np.array([False, True])})
        observations, reward, *_ = envs.step(agent.act(observations))
        rewards.append(reward)
    batch, h = reconstruction(task, Late(task.spec, WHOLE), WHOLE)
    expected, rewards = report_sgcs(batch["source"], h), np.array(rewards)
    np.testing.assert_allclose([rewards[:4, 0], rewards[1:, 1]], expected[[0, 2]], atol=1e-6)


def test_the_study_shows_the_cost_of_losses(cli, monkeypatch):
    monkeypatch.setattr(study, "CODECS", ("etype2",))
    monkeypatch.setattr(study, "SWEEPS", {"report_loss": ((0, 0.5), {})})
    assert cli("study", "temporal", "--out", ".", "--samples", 10).status == 0
    whole, lossy = pandas.read_csv("temporal-report_loss.csv").sgcs
    assert lossy < whole - 0.01
    assert set(pandas.read_csv("temporal-by-report.csv").report) == set(range(1, 17))
