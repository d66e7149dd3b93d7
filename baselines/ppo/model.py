"""A policy trained by stable-baselines3's PPO. Acting needs only torch."""

import random
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorWrapper
from torch import Tensor, nn

import commbench
from commbench import SchedulePolicy, ScheduleSpec, ScheduleTask

_WIDTH, _ENVS = 64, 128
# Age and mismatch are mostly small shares. Scaled up, their differences show from the first update.
_INPUT_GAINS = (10.0, 10.0, 1.0, 2.0, 2.0)


class _ForLearning(VectorWrapper):
    """Scales the observations, and takes from each reward the slot's rate under a perfect beam.

    No action moves that rate, so the best policy is the same. Without it, fading drowns what an action does.
    """

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observations, info = self.env.reset(**arguments)
        return observations * np.array(_INPUT_GAINS, np.float32), info

    def step(self, actions: Any) -> Any:
        observations, rewards, ended, truncated, info = self.env.step(actions)
        regrets = rewards - info.get("final_info", info)["spectral_efficiency_perfect"]
        return observations * np.array(_INPUT_GAINS, np.float32), regrets, ended, truncated, info


class PPOPolicy(SchedulePolicy):
    gains: Tensor

    def __init__(self, spec: ScheduleSpec, bits: int, timesteps: int = 3_000_000) -> None:
        super().__init__(spec, bits)
        self.timesteps = timesteps
        self.register_buffer("gains", torch.tensor(_INPUT_GAINS))
        self.hidden = nn.Sequential(
            nn.Linear(len(_INPUT_GAINS), _WIDTH), nn.Tanh(), nn.Linear(_WIDTH, _WIDTH), nn.Tanh()
        )
        self.head = nn.Linear(_WIDTH, 1 + len(spec.report_bits))

    def act(self, observations: Tensor) -> Tensor:
        return self.head(self.hidden(observations * self.gains)).argmax(1)

    def fit(self, task: ScheduleTask) -> None:
        from commbench.gym.sb3 import SB3VecEnv  # First, as it names the missing extra.

        # isort: split
        from stable_baselines3 import PPO

        envs = SB3VecEnv(_ForLearning(commbench.CSIScheduleVectorEnv(_ENVS, task, bits=self.bits)))
        states = random.getstate(), np.random.get_state()  # PPO seeds these two.
        try:
            with torch.enable_grad():
                agent = PPO(
                    "MlpPolicy",
                    envs,
                    learning_rate=lambda left: 2e-3 * left,
                    n_steps=2 * self.spec.slots,
                    batch_size=_ENVS * self.spec.slots // 4,
                    n_epochs=4,
                    gamma=0.95,
                    gae_lambda=0.6,
                    ent_coef=0.003,
                    seed=int(torch.randint(2**31, ())),
                    device="cpu",
                ).learn(self.timesteps)
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
        self.hidden.load_state_dict(agent.policy.mlp_extractor.policy_net.state_dict())
        self.head.load_state_dict(agent.policy.action_net.state_dict())
