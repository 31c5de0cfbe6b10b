"""LeRobot datasets with videos, and a backbone that needs no download."""

import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

CAMERA, STATE, FPS = "observation.images.top", "observation.state", 10


def write_video(path, frames, codec="libx264"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=FPS, options={"crf": "4", "g": "4"})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(frame).reformat(format="yuv420p", threads=1))
            )
        container.mux(stream.encode())


def write_filmed(root, films, actions, version=3, state=True):
    """`films` has each episode's frames. From version 3, two episodes share a video."""
    lengths = [len(film) for film in films]
    table = {
        STATE: np.random.default_rng(0).normal(size=(sum(lengths), 2)).tolist(),
        "action": np.concatenate(actions).tolist(),
        "episode_index": np.repeat(range(len(films)), lengths),
        "frame_index": np.concatenate([np.arange(length) for length in lengths]),
    }
    if not state:
        del table[STATE]
    for folder in ("data/chunk-000", "meta/episodes/chunk-000"):
        (root / folder).mkdir(parents=True)
    pq.write_table(pa.table(table), root / "data/chunk-000/file-000.parquet")
    (root / "meta/info.json").write_text(json.dumps({"fps": FPS, "features": {CAMERA: {"dtype": "video"}}}))
    if version < 3:
        for number, film in enumerate(films):
            write_video(root / f"videos/chunk-000/{CAMERA}/episode_{number:06}.mp4", film)
        return
    for first in range(0, len(films), 2):
        path = root / f"videos/{CAMERA}/chunk-000/file-{first // 2:03}.mp4"
        write_video(path, np.concatenate(films[first : first + 2]))
    places = [
        {
            "episode_index": number,
            f"videos/{CAMERA}/chunk_index": 0,
            f"videos/{CAMERA}/file_index": number // 2,
            f"videos/{CAMERA}/from_timestamp": number % 2 * lengths[number - 1] / FPS,
        }
        for number in range(len(films))
    ]
    pq.write_table(pa.Table.from_pylist(places), root / "meta/episodes/chunk-000/file-000.parquet")


def write_backbone(folder, seed=0):
    from transformers import ResNetConfig, ResNetModel

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], layer_type="basic")
        ResNetModel(config).save_pretrained(folder)
    return str(folder)


def write_vit(folder):
    from transformers import ViTConfig, ViTModel

    with torch.random.fork_rng():
        torch.manual_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1}
        ViTModel(ViTConfig(image_size=32, patch_size=8, **sizes)).save_pretrained(folder)
    return str(folder)
