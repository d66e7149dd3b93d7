"""PPO from stable-baselines3 on csi-schedule. The board's `ppo` trains like this, on shaped rewards and for longer."""

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

import commbench
from commbench.gym.sb3 import SB3VecEnv

# Fewer training episodes than the standard 1,000 are quicker to draw.
task = commbench.load_task("csi-schedule", settings={"train_samples": 100})
envs = VecNormalize(SB3VecEnv(gymnasium.make_vec("commbench/csi-schedule-v0", 64, env=task)), gamma=0.5)
agent = PPO("MlpPolicy", envs, 2e-3, n_steps=40, batch_size=640, n_epochs=4, gamma=0.5, seed=0, device="cpu")
agent.learn(150_000)


class Trained(commbench.SchedulePolicy):
    def act(self, observations: Tensor) -> Tensor:
        actions, _ = agent.predict(envs.normalize_obs(observations.cpu().numpy()), deterministic=True)
        return torch.from_numpy(actions)


point = commbench.evaluate(Trained, task, split="validation").at(720)
print(f"It sent {point.mean_bits:.0f} bits an episode. Reward less a perfect beam's rate: ", end="")
print(f"{point.reward - point.spectral_efficiency_perfect:.3f}")
