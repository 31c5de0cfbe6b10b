"""An actor on an env's single steps, with all that it has to remember in one vector."""

import torch
from torch import Tensor, nn

from irl.nets.acting import ActingStep
from irl.nets.actor import Actor


class Deciding(nn.Module):
    """The state is zero at an episode's start. It is empty without frames, memory and action repeat."""

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.acting, self.config = ActingStep(actor), actor.config
        # Whether the episode has begun; steps left for the held action; that action; frames; memory.
        self.sizes = [1, 1, actor.spaces.action_size, actor.obs_size, self.config.memory]
        stateful = self.config.frames > 1 or self.config.memory or self.config.action_repeat > 1
        self.state_size = sum(self.sizes) if stateful else 0

    @torch.no_grad()
    def forward(self, frame: Tensor, state: Tensor, noise: Tensor | None = None) -> dict[str, Tensor]:
        if not self.state_size:
            return self.acting(frame, noise)
        begun, wait, _, frames, memory = state.split(self.sizes, dim=-1)
        pushed = torch.cat([frames[..., frame.shape[-1] :], frame], dim=-1)
        frames = torch.where(begun > 0, pushed, torch.cat([frame] * self.config.frames, dim=-1))
        chosen = self.acting(torch.cat([frames, memory], dim=-1), noise)

        one = torch.ones_like(begun)
        fresh = [
            one,
            one * (self.config.action_repeat - 1),
            chosen["action"],
            frames,
            chosen.get("memory", memory),
        ]
        held = [one, wait - 1, state[..., 2:]]
        state = torch.where(wait > 0, torch.cat(held, dim=-1), torch.cat(fresh, dim=-1))
        return {"action": state.split(self.sizes, dim=-1)[2], "state": state}
