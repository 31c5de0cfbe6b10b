"""Settings of `irl pretrain`."""

from typing import Annotated, Literal

from irl.config.agents import EncoderConfig
from irl.config.fields import BatchSize, Count, Natural, Positive, Section, Span, Threads, Weight, Width, doc
from irl.config.reading import ReadConfig


class PretrainConfig(Section, frozen=True):
    """Encoder files store these."""

    model: Annotated[Literal["vae", "recurrent"], doc("recurrent also predicts the next image")] = "vae"
    steps: Annotated[Count, doc("updates")] = 3000
    batch_size: Annotated[BatchSize, doc("images in an update")] = 64
    lr: Annotated[Positive, doc("learning rate")] = 2e-3
    latent: Annotated[Width, doc("size of the latent z")] = 8
    kl_weight: Annotated[Weight, doc("weight of the KL divergence to the prior (beta)")] = 1.0
    hidden: Annotated[Width, doc("width of the decoder's first layer")] = 128
    memory: Annotated[Width, doc("size of the recurrent (GRU) state")] = 64
    sequence_steps: Annotated[Span, doc("length of the recurrent model's clips")] = 2
    seed: Annotated[Natural, doc("seed of every random stream")] = 0
    threads: Annotated[Threads, doc("CPU threads for torch")] = 1
    device: Annotated[str, doc("cpu, cuda or cuda:N")] = "cpu"
    encoder: EncoderConfig = EncoderConfig()
    read: ReadConfig = ReadConfig()

    @property
    def clip_steps(self) -> int:
        return self.sequence_steps if self.model == "recurrent" else 1
