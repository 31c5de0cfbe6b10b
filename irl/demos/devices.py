"""Whether demos were recorded on a device, so that later commands treat their env as one."""

from typing import Any

from irl.demos.dataset import Demos

ON_DEVICE = "single_env"  # in the provenance of a recording


def came_from_device(demos: Demos, env_id: str | None) -> bool:
    """Another id names another env, such as a simulator of the device. A factory may make either."""
    ids = [str(name).rpartition(":")[2] for name in (demos.env_id, env_id) if name]
    return len(set(ids)) < 2 and _is_marked(demos.provenance)


def _is_marked(provenance: Any) -> bool:
    """Pooled demos keep each file's within their own."""
    if isinstance(provenance, dict):
        return provenance.get(ON_DEVICE) is True or any(map(_is_marked, provenance.values()))
    return isinstance(provenance, list) and any(map(_is_marked, provenance))
