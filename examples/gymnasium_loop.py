"""A codec's encoder as the agent. Put your own policy in its place."""

import gymnasium
import numpy as np

import commbench

envs = gymnasium.make_vec("commbench/cdl-8x2-v0", 50, codec="klt", bits=144, split="validation")
agent = commbench.CodecAgent(envs)
observations, info = envs.reset(seed=0)
rewards = []
for _ in range(10):
    observations, reward, terminated, truncated, info = envs.step(agent.act(observations))
    rewards.append(reward)
print(f"The reward is minus the linear NMSE. NMSE in dB: {10 * np.log10(-np.mean(rewards)):.2f}")
